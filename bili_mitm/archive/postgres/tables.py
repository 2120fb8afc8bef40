"""What a new PostgreSQL archive has beside the tables in `schema`."""

from bili_mitm.archive.schema import metadata

# ANALYZE would copy values of these into pg_stats, where they would outlast `bili forget`.
_USERS_TEXT = ("data", "title", "project", "repository", "ending", "instructions")

STATEMENTS = [
    "CREATE SEQUENCE writes",
    # The search index, which `fulltext` explains.
    """CREATE TABLE index_tokens (
        source bigint NOT NULL, key bigint NOT NULL, shard bigint NOT NULL, tokens text COLLATE "C" NOT NULL
    ) WITH (toast_tuple_target = 8160)""",
    "ALTER TABLE index_tokens ALTER tokens SET STATISTICS 0",
    """CREATE FUNCTION lexemes(shard bigint, tokens text) RETURNS tsvector LANGUAGE plpgsql IMMUTABLE COST 1000 AS $$
    BEGIN
    RETURN array_to_tsvector(string_to_array(shard || '/' || replace(' ' || tokens, ' ', ' ' || shard || '/'), ' '));
    END $$""",
    "CREATE INDEX ix_index_sources_waiting ON index_sources (source) WHERE NOT complete",
    "CREATE INDEX ix_index_tokens_source ON index_tokens (source)",
    """CREATE INDEX ix_index_tokens_lexemes ON index_tokens USING gin (lexemes(shard, tokens))
    WITH (gin_pending_list_limit = 256)""",
    "ALTER INDEX ix_index_tokens_lexemes ALTER 1 SET STATISTICS 0",
    *(
        f"ALTER TABLE {table.name} ALTER {column.name} SET STATISTICS 0"
        for table in metadata.tables.values()
        for column in table.columns
        if column.name in _USERS_TEXT
    ),
]
