"""Run the migrations inside the transaction that `database.migrate` holds."""

from alembic import context

from keepfs.server.storage.database import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
