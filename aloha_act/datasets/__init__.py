"""Episode files: their schema, reader, writer, annotations, validation and export."""
