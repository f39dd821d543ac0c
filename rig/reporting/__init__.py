"""Reports: one document model, rendered as self-contained HTML and as PDF."""
