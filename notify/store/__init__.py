"""The store is the SQL database: its engines, tables and migrations. Queries live with their feature."""
