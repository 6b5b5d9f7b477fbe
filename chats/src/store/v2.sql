-- JSON: the ranges of the text's bytes that were pasted.
ALTER TABLE messages ADD pastes TEXT;
ALTER TABLE drafts ADD pastes TEXT;

-- Version 1 did not keep them, so where no file was attached, none will be.
UPDATE messages SET pastes = json_array(json_object('start', 0, 'end', octet_length(text)))
WHERE reply IS NULL AND attachments IS NULL AND instr(text, '@');
UPDATE drafts SET pastes = json_array(json_object('start', 0, 'end', octet_length(text)))
WHERE instr(text, '@');
