-- Times are milliseconds since 1970, UTC.
CREATE TABLE chats (
    id      INTEGER PRIMARY KEY,
    title   TEXT NOT NULL,
    created INTEGER NOT NULL,
    updated INTEGER NOT NULL,
    leaf    INTEGER, -- the last message of the branch in view
    deleted INTEGER  -- set while the deletion can still be undone
) STRICT;

CREATE TABLE messages (
    seq         INTEGER PRIMARY KEY AUTOINCREMENT, -- parents come first
    id          INTEGER NOT NULL UNIQUE,
    chat        INTEGER NOT NULL REFERENCES chats,
    parent      INTEGER,
    created     INTEGER NOT NULL,
    reply       TEXT, -- JSON; NULL for the user's messages
    text        TEXT NOT NULL,
    attachments TEXT, -- JSON
    reasoning   TEXT NOT NULL
) STRICT;
CREATE INDEX messages_by_chat ON messages (chat);

-- What a streaming reply has gained since its row was written.
CREATE TABLE pieces (
    seq       INTEGER PRIMARY KEY,
    message   INTEGER NOT NULL REFERENCES messages (id) ON DELETE CASCADE,
    text      TEXT NOT NULL,
    reasoning TEXT NOT NULL
) STRICT;
CREATE INDEX pieces_by_message ON pieces (message);

-- Chat 0 is the one that has no message yet.
CREATE TABLE drafts (chat INTEGER PRIMARY KEY, text TEXT NOT NULL) STRICT;

-- The search index's tables are made as messages arrive: see index.rs.
