"""What users look at: tables, figures and the HTML page."""
