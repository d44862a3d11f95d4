"""The table with one row a dataset: its columns' names, and their means with error bars."""
