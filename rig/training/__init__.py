"""Training of tables from events: windows, learners, search, the operating point and the model card."""
