"""The tables, which are the same in both databases. A change here needs a new VERSION, and a revision in `migrations`.

Times are only shown, and tell ages. Order comes from a `sequence`, which counts the requests of the whole archive,
since a clock can be set back.
"""

from sqlalchemy import Boolean, Column, Float, ForeignKey, Index, LargeBinary, MetaData, String, Table

from bili_mitm.archive.sql import Integer, Json, Text

VERSION = 3
NO_LIMIT = 2**62  # as a ref or a sequence: beyond any that is stored
FORGOTTEN = 0  # as a branch's `updated`: all that is left of it is what other conversations continue
metadata = MetaData()

# The VERSION, where Alembic looks for it.
alembic_version = Table("alembic_version", metadata, Column("version_num", String(32), primary_key=True))

# An item's bytes, compressed, once for all the conversations that hold it.
originals = Table(
    "originals",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("digest", LargeBinary, nullable=False, unique=True),
    Column("wire", Text, nullable=False),
    Column("data", LargeBinary, nullable=False),
    Column("bases", Json),  # the originals that it quotes, and is stored as a difference from
    sqlite_autoincrement=True,  # the search index notes the last id that it has seen
)

conversations = Table(
    "conversations",
    metadata,
    Column("id", Text, primary_key=True),
    Column("wire", Text, nullable=False),
    Column("session_id", Text, nullable=False, index=True),  # the client's id for it
    Column("parent_session_id", Text, nullable=False),  # set for a subagent
    Column("agent", Text, nullable=False),
    Column("project", Text, nullable=False),
    Column("title", Text, nullable=False),
    Column("last_ref", Integer, nullable=False),
    Column("last_block", Integer, nullable=False),
    # The same for all of a project's folders. One that came in a capsule has none, whatever project it claims.
    Column("repository", Text, nullable=False, server_default="", index=True),
    Column("log", Text, nullable=False, server_default="", index=True),  # its id in the log that it was imported from
)

# A history that only ever grew. A rewind, a fork, a side request and the client's compaction each start a new
# branch, which can reach its parent's entries up to `fork_ref`, and whose history begins with `shared` of them.
branches = Table(
    "branches",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("conversation", ForeignKey("conversations.id"), nullable=False, index=True),
    Column("parent", ForeignKey("branches.id"), index=True),
    Column("fork_ref", Integer, nullable=False),
    Column("shared", Integer, nullable=False),
    Column("side", Boolean, nullable=False),  # no later history continues it
    Column("tip", Integer, nullable=False, index=True),  # the chain hash of its last item
    Column("clock", Float, nullable=False),  # the conversation's time at its last request
    Column("updated", Float, nullable=False),
    Column("started", Integer, nullable=False),  # the sequence of its first request
    Column("sequence", Integer, nullable=False, index=True),  # and that of its last
    Column("length", Integer, nullable=False, server_default="0"),  # of its history; 0 until a request has set it
    Column("last_key", Integer, nullable=False, server_default="0", index=True),  # of its last item, as it was sent
    Column("state", LargeBinary),  # what its requests have taught bili: figures, and no text of the conversation
    Column("changes", LargeBinary),  # the keys and sizes of old items that the client now sends in another version
    sqlite_autoincrement=True,
)

entries = Table(
    "entries",
    metadata,
    Column("branch", ForeignKey("branches.id"), primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("ref", Integer, nullable=False),
    Column("key", Integer, nullable=False),
    Column("chain", Integer, nullable=False, index=True),  # the hash of all aliases up to here
    Column("original", ForeignKey("originals.id"), nullable=False, index=True),
    Column("tokens", Integer, nullable=False),
    Column("rounds", Integer, nullable=False),  # the hidden rounds that this item is the client's echo of, or 0
    Column("time", Float, nullable=False),
    Column("sequence", Integer, nullable=False),
    Column("echo", Integer, nullable=False),  # for a reply that the client has not sent back, how to know it; else 0
    sqlite_with_rowid=False,
)

# Each prompt that a subagent was given: its ref there, and the last ref that the parent's client had sent by then.
delegations = Table(
    "delegations",
    metadata,
    Column("subagent", ForeignKey("conversations.id"), primary_key=True),
    Column("ref", Integer, primary_key=True),
    Column("parent", ForeignKey("branches.id"), nullable=False, index=True),
    Column("after", Integer, nullable=False),
)

# A new conversation continues one of those that the user has attached to it. These are the others, up to a ref.
attachments = Table(
    "attachments",
    metadata,
    Column("branch", ForeignKey("branches.id"), primary_key=True),
    Column("attached", ForeignKey("branches.id"), primary_key=True),
    Column("ref", Integer, nullable=False),
)

# What `bili memory` has set. The config decides for any other project.
memory_switches = Table(
    "memory_switches",
    metadata,
    Column("repository", Text, primary_key=True),
    Column("enabled", Boolean, nullable=False),
)

blocks = Table(
    "blocks",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("branch", ForeignKey("branches.id"), nullable=False),
    Column("number", Integer, nullable=False),
    Column("data", LargeBinary, nullable=False),
    Index("blocks_by_number", "branch", "number"),
    sqlite_autoincrement=True,  # as for originals
)

# Each layout that a branch has had, from a history of `length` items on. Its blocks are given by id.
layouts = Table(
    "layouts",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("branch", ForeignKey("branches.id"), nullable=False, index=True),
    Column("length", Integer, nullable=False),
    Column("data", LargeBinary, nullable=False),
)

# The originals of hidden rounds, by a hash of the history before.
rounds = Table(
    "rounds",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("conversation", ForeignKey("conversations.id"), nullable=False),
    Column("chain", Integer, nullable=False, index=True),
    Column("echo", Integer, nullable=False),  # the hash of the reply that the client got; 0 while unfinished
    Column("data", LargeBinary, nullable=False),
)

# The client knows a joined reply by its first round's id, but the provider must be told to continue from the last,
# and be given the originals that answer that round's hidden calls.
continuations = Table(
    "continuations",
    metadata,
    Column("first", Text, primary_key=True),
    Column("last", Text, nullable=False),
    Column("conversation", ForeignKey("conversations.id"), nullable=False),
    Column("data", LargeBinary, nullable=False),
)

# The calls that replies have made to bili's tools over MCP, by which any proxy finds the branch of one.
mcp_calls = Table(
    "mcp_calls",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("branch", ForeignKey("branches.id"), nullable=False, index=True),
    Column("call", Integer, nullable=False, index=True),  # the hash of its id
    Column("signature", Integer, nullable=False, index=True),  # the hash of its tool and arguments
    Column("sequence", Integer, nullable=False),  # of the request that its reply answered
    Column("answered", Boolean, nullable=False),
    Column("pid", Integer, nullable=False),  # of the launcher or the agent; 0 if unknown
)

# The end of a summary that bili relayed. A history that opens with it continues that branch from `ref`.
handoffs = Table(
    "handoffs",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("branch", ForeignKey("branches.id"), nullable=False, index=True),
    Column("ending", Text, nullable=False),
    Column("ref", Integer, nullable=False),
)

# What `bili compact` has asked for, until the conversation's next request.
orders = Table(
    "orders",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("conversation", ForeignKey("conversations.id"), nullable=False, unique=True),
    Column("instructions", Text, nullable=False),
    Column("outcome", Text, nullable=False, server_default=""),  # once it is over: why it made no summary
    sqlite_autoincrement=True,
)

# A conversation's last round: the client's history as bili estimated it, the view as the provider reported it, and
# how far the agent alone would have come.
usage = Table(
    "usage",
    metadata,
    Column("conversation", ForeignKey("conversations.id"), primary_key=True),
    Column("history", Integer, nullable=False),
    Column("input", Integer, nullable=False),
    Column("course", Json, nullable=False),
)

# The sizes of each round, for the page's chart.
samples = Table(
    "samples",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("conversation", ForeignKey("conversations.id"), nullable=False, index=True),
    Column("time", Integer, nullable=False),
    Column("history", Integer, nullable=False),
    Column("view", Integer, nullable=False),
    Column("cached", Integer, nullable=False),
    Column("block", Integer, nullable=False),  # the newest in a view that did not merely grow, or 0
)

# The sum of the rounds of one kind, priced as they came. It outlives a conversation, and holds none of its text.
spending = Table(
    "spending",
    metadata,
    Column("conversation", Text, primary_key=True),
    Column("day", Text, primary_key=True, index=True),
    Column("provider", Text, primary_key=True),
    Column("model", Text, primary_key=True),
    Column("kind", Integer, primary_key=True),
    Column("updated", Float, nullable=False, index=True),
    Column("requests", Integer, nullable=False),
    *(
        Column(f"{name}_tokens", Integer, nullable=False)
        for name in ("input", "cache_read", "cache_write", "output", "peak")
    ),
    *(Column(name, Float, nullable=False) for name in ("dollars", "unpriced_input", "unpriced_output")),
    sqlite_with_rowid=False,
)

# How many ledger entries each proxy has made, so that one whose commit went unanswered is not made twice.
receipts = Table(
    "receipts",
    metadata,
    Column("writer", Text, primary_key=True),
    Column("number", Integer, nullable=False),
)

# The access tokens, where the archives are on PostgreSQL. A revoked one keeps its row, so that its name stays taken.
tokens = Table(
    "tokens",
    metadata,
    Column("name", Text, primary_key=True),
    Column("digest", Text, nullable=False),
    Column("revoked", Boolean, nullable=False),
)

# The hashes of the keys that open the page, and of the tickets that are traded for them.
page_keys = Table(
    "page_keys",
    metadata,
    Column("digest", Text, primary_key=True),
    Column("is_ticket", Boolean, nullable=False),
    Column("expires", Float, nullable=False),
)

# Hashes of the agents' ids of forgotten sessions, which `bili import` leaves out. SQLite keeps them in a file instead.
tombstones = Table("tombstones", metadata, Column("hash", Text, primary_key=True))

# Conversations that an agent has open on some proxy, which no other proxy's retention may prune until then.
holds = Table(
    "holds",
    metadata,
    Column("conversation", Text, primary_key=True),
    Column("until", Float, nullable=False),
)

# What the processes that share a database note for each other: an unfinished deletion, the last pruning, a copy.
maintenance = Table(
    "maintenance",
    metadata,
    Column("job", Text, primary_key=True),
    Column("time", Float, nullable=False),
    Column("detail", Text, nullable=False, server_default=""),
)

# Salted fingerprints of the secrets that `bili forget --match` has removed.
denylist = Table(
    "denylist",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("data", LargeBinary, nullable=False),
    sqlite_autoincrement=True,
)

# The search index: each shard is a part of it, whose tokens the dialect's `fulltext` stores.
index_shards = Table(
    "index_shards",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("passages", Integer, nullable=False),
    Column("removals", Integer, nullable=False, server_default="0"),  # rises when sources are taken out of it
    sqlite_autoincrement=True,
)

# How far each original (by its id) and each block (by its id negated) has been indexed.
index_sources = Table(
    "index_sources",
    metadata,
    Column("source", Integer, primary_key=True, autoincrement=False),
    Column("shard", Integer, index=True),
    Column("passages", Integer, nullable=False, server_default="0"),
    Column("complete", Boolean, nullable=False, server_default="0", index=True),
    Column("revision", Integer, nullable=False, server_default="0"),  # rises when the source is changed
    Column("tools", Text, nullable=False, server_default="{}"),  # the names of the calls that it answers, as JSON
    Column("claimed", Float, nullable=False, server_default="0"),  # when a process took it on, so that no other does
)

# The foreign keys say how the tables join. SQLite does not enforce them, and on PostgreSQL each would cost a query.
for table in metadata.tables.values():
    for key in table.foreign_key_constraints:
        key.ddl_if(dialect="sqlite")
