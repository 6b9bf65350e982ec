// The fields of a record, other than its text, that control the loss mask. Their names are those that other
// trainers use.
#pragma once

#include <span>

#include "core/io/json.h"
#include "data/ingest/record_view.h"
#include "data/ingest/remarks.h"

namespace lockstep {

/// Whether a field is null or empty. Tables that are saved as JSONL give every record every column, so an empty field
/// counts as absent.
bool is_empty_field(const JsonValue& field);

/// Whether a field such as `train` or `weight` puts its message or record into the loss.
enum class LossMark : std::uint8_t {
  none,  ///< the field is not a loss mark, or is empty
  learn,
  skip,
  unclear,  ///< neither true nor false, 1 nor 0
};
LossMark loss_mark_of(const JsonValue& field);

/// Checks the record's fields other than those in `read`. If a field excludes the record from training, returns false
/// and leaves only one remark, which names that field. Otherwise adds a remark for each field that has no effect.
bool review_fields(const JsonValue& record, std::span<const std::string_view> read, Remarks& remarks);

/// The field that would hold the record's system prompt: `system`, or `system_prompt` if that is empty.
JsonValue system_prompt_of(const RecordView& record);

}  // namespace lockstep
