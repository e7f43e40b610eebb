from django.db.backends.postgresql import base


class DatabaseWrapper(base.DatabaseWrapper):
    """While it has a schema it sets the search path before each query, on the driver's own cursor."""

    tenant = schema = last_schema = None

    def create_cursor(self, name=None):
        if self.schema or self.last_schema:
            self.connection.cursor().execute(f"SET search_path = {self.schema or 'public'}, public")
            self.last_schema = self.schema
        return super().create_cursor(name)
