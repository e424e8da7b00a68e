"""The tables of one or several results directories, in pandas and in SQL."""
