"""Files and frames to arrays."""

from tfmjax.tables.encoder import TableEncoder
from tfmjax.tables.files import read_cells, read_table, table_files
from tfmjax.tables.frames import as_frame, require_columns

__all__ = ["TableEncoder", "as_frame", "read_cells", "read_table", "require_columns", "table_files"]
