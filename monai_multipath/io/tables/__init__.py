"""Reading and writing CSV files and Excel workbooks."""
