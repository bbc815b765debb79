"""Design, terms and likelihood as one exact, fully normalised density."""
