"""The experiments of the two papers that rig is modelled on, run on rig's own networks."""
