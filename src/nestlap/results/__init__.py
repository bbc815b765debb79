"""What users get back: tables, marginals, evidence and diagnostics."""
