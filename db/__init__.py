"""Tables, queries, migrations, the object store and measurement imports."""
