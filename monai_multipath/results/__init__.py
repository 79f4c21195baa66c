"""A results folder as a record: each image's stored result, and the tables that follow from those."""
