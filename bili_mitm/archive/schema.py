"""The tables. A change here needs a new VERSION, and a step in `migrations`.

Times are only shown, and tell ages. Order comes from a `sequence`, which counts the requests of the whole archive,
since a clock can be set back.
"""

from sqlalchemy import JSON, Boolean, Column, Float, ForeignKey, Index, Integer, LargeBinary, MetaData, Table, Text

VERSION = 2
NO_LIMIT = 2**62  # as a ref or a sequence: beyond any that is stored
FORGOTTEN = 0  # as a branch's `updated`: all that is left of it is what other conversations continue
metadata = MetaData()

# An item's bytes, compressed, once for all the conversations that hold it.
originals = Table(
    "originals",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("digest", LargeBinary, nullable=False, unique=True),
    Column("wire", Text, nullable=False),
    Column("data", LargeBinary, nullable=False),
    Column("bases", JSON(none_as_null=True)),  # the originals that it quotes, and is stored as a difference from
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

# The end of a summary that bili relayed. A history that opens with it continues that branch from `ref`.
handoffs = Table(
    "handoffs",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("branch", ForeignKey("branches.id"), nullable=False),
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
    Column("course", JSON, nullable=False),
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

# Salted fingerprints of the secrets that `bili forget --match` has removed.
denylist = Table(
    "denylist",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("data", LargeBinary, nullable=False),
    sqlite_autoincrement=True,
)

# The search index: each shard is a small table of tokens, which `fulltext` makes and drops. It holds no text.
index_shards = Table(
    "index_shards",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("passages", Integer, nullable=False),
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
)
