#include "data/ingest/tokenized_record.h"

#include "core/error.h"

namespace lockstep {
namespace {

constexpr int64_t kIgnoredLabel = -100;

/// A list with an integer for each token, or nothing if the field is null.
std::vector<int64_t> integers_beside(const JsonValue& field, size_t tokens) {
  std::vector<int64_t> values;
  for (const JsonValue& item : field.items())
    values.push_back(item.type() == JsonValue::Type::boolean ? int64_t{item.boolean_or(false)} : item.any_integer());
  if (!field.is_null() && values.size() != tokens)
    refuse("the field '{}' has {} items, and 'input_ids' has {}", field.key(), values.size(), tokens);
  return values;
}

}  // namespace

void read_tokenized_record(const RecordView& view, const Tokenizer& tokenizer, Record& record) {
  const std::vector<int64_t> ids = integers_beside(view["input_ids"], view["input_ids"].items().size());
  const std::vector<int64_t> attended = integers_beside(view["attention_mask"], ids.size());
  const std::vector<int64_t> targets = integers_beside(targets_of(view), ids.size());
  const bool has_labels = view.has("labels");
  for (size_t i = 0; i < ids.size(); ++i) {
    if (!attended.empty() && attended[i] == 0) continue;  // padding
    if (ids[i] < 0 || ids[i] >= tokenizer.vocab_size()) {
      refuse("it has the id {}, and those of the tokenizer {} run from 0 to {}; name the tokenizer that made them",
             ids[i], tokenizer.name(), tokenizer.vocab_size() - 1);
    }
    if (has_labels && targets[i] != ids[i] && targets[i] != kIgnoredLabel) {
      refuse("label {} is {}, but must be its own token's id, {}, or {}; labels are not shifted", i + 1, targets[i],
             ids[i], kIgnoredLabel);
    }
    // Nothing comes before the first token, so it is never a target.
    const bool is_learnt = !targets.empty() && !record.ids.empty() && targets[i] != (has_labels ? kIgnoredLabel : 0);
    if (is_learnt != (record.segment_ends.size() % 2 == 1)) record.segment_ends.push_back(std::ssize(record.ids));
    record.ids.push_back(static_cast<int32_t>(ids[i]));
  }
  if (targets.empty()) return;
  if (!record.segment_ends.empty()) return record.segment_ends.push_back(std::ssize(record.ids));
  record.ids.clear();
  record.is_left_out = true;
  record.remarks.add(Remark::Kind::unlearnt_record, targets_of(view).key());
}

}  // namespace lockstep
