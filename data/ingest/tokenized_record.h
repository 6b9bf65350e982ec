#pragma once

#include "data/ingest/records.h"

namespace lockstep {

/// The field that says which of a record's `input_ids` are learnt; null if it has none.
inline JsonValue targets_of(const RecordView& record) {
  return record.first_of({"labels", "completion_mask", "assistant_masks"});
}

/// Reads a record that has its `input_ids` ready. With `targets_of` it is an instruction example, and else a document.
void read_tokenized_record(const RecordView& view, const Tokenizer& tokenizer, Record& record);

}  // namespace lockstep
