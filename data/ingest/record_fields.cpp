#include "data/ingest/record_fields.h"

#include <algorithm>
#include <array>

namespace lockstep {
namespace {

/// Loss marks: fields in which true or 1 means that the loss covers the message or record.
constexpr auto kLossMarks = std::to_array<std::string_view>(
    {"train", "training", "trainable", "loss", "loss_mask", "step_loss_mask", "weight", "loss_weight", "loss_scale"});
/// torchtune's loss mark, in which true means no loss.
constexpr std::string_view kInvertedLossMark = "masked";

/// Labels of KTO preference data, in which false marks an undesirable response.
constexpr auto kVerdicts = std::to_array<std::string_view>({"label", "kto_tag"});

/// Fields that other trainers act on: more of the example, a second example, or token masks. They are reported as
/// ignored, and not taken for metadata.
constexpr auto kSignificantFields = std::to_array<std::string_view>({"system",
                                                                     "system_prompt",
                                                                     "instruction",
                                                                     "input",
                                                                     "output",
                                                                     "response",
                                                                     "completion",
                                                                     "context",
                                                                     "documents",
                                                                     "history",
                                                                     "conversation",
                                                                     "conversations",
                                                                     "reasoning",
                                                                     "reasoning_content",
                                                                     "tools",
                                                                     "functions",
                                                                     "chat_template_kwargs",
                                                                     "enable_thinking",
                                                                     "chosen",
                                                                     "rejected",
                                                                     "rejected_response",
                                                                     "image",
                                                                     "images",
                                                                     "audio",
                                                                     "audios",
                                                                     "video",
                                                                     "videos",
                                                                     "input_ids",
                                                                     "labels",
                                                                     "mask",
                                                                     "completion_mask",
                                                                     "assistant_masks"});

bool is_among(std::span<const std::string_view> keys, std::string_view key) {
  return std::ranges::find(keys, key) != keys.end();
}

/// Also accepts "true" and "false" as strings, which is how booleans come out of a CSV file.
LossMark mark_from_boolean(const JsonValue& field) {
  if (field.type() == JsonValue::Type::boolean) return field.boolean_or(true) ? LossMark::learn : LossMark::skip;
  const std::string_view word = field.type() == JsonValue::Type::string ? field.string() : "";
  if (word == "true" || word == "True" || word == "TRUE") return LossMark::learn;
  if (word == "false" || word == "False" || word == "FALSE") return LossMark::skip;
  return LossMark::unclear;
}

LossMark mark_from_value(const JsonValue& field) {
  const std::string_view word = field.type() == JsonValue::Type::string ? field.string() : "";
  if (word == "0" || word == "1") return word == "1" ? LossMark::learn : LossMark::skip;
  if (field.type() != JsonValue::Type::number) return mark_from_boolean(field);
  const double weight = field.number_or(1);
  return weight == 1 ? LossMark::learn : weight == 0 ? LossMark::skip : LossMark::unclear;
}

/// A whole record's loss mark. A `label` of 0 may well be a class number, so only a boolean counts as a KTO label.
LossMark record_mark_of(const JsonValue& field) {
  if (!is_among(kVerdicts, field.key())) return loss_mark_of(field);
  return is_empty_field(field) ? LossMark::none : mark_from_boolean(field);
}

}  // namespace

bool is_empty_field(const JsonValue& field) {
  if (field.type() == JsonValue::Type::string) return field.string().empty() || field.string() == "[]";
  if (field.type() == JsonValue::Type::array) return field.items().empty();
  if (field.type() != JsonValue::Type::object) return field.is_null();
  bool has_members = false;
  field.for_each_member([&](const JsonValue& /*member*/) { has_members = true; });
  return !has_members;
}

LossMark loss_mark_of(const JsonValue& field) {
  if (is_among(kVerdicts, field.key()) && field.type() == JsonValue::Type::boolean) return mark_from_boolean(field);
  const bool is_inverted = field.key() == kInvertedLossMark;
  if ((!is_inverted && !is_among(kLossMarks, field.key())) || is_empty_field(field)) return LossMark::none;
  const LossMark mark = mark_from_value(field);
  if (!is_inverted || mark == LossMark::unclear) return mark;
  return mark == LossMark::learn ? LossMark::skip : LossMark::learn;
}

bool review_fields(const JsonValue& record, std::span<const std::string_view> read, Remarks& remarks) {
  bool is_learnt = true;
  record.for_each_member([&](const JsonValue& field) {
    if (!is_learnt || field.is_null() || is_among(read, field.key())) return;
    const LossMark mark = record_mark_of(field);
    if (mark == LossMark::skip) {
      is_learnt = false;
      remarks = {};
      remarks.add(Remark::Kind::unlearnt_record, field.key());
    } else if (mark == LossMark::unclear || is_among(kSignificantFields, field.key())) {
      if (!is_empty_field(field)) remarks.add(Remark::Kind::ignored_field, field.key());
    } else if (mark == LossMark::none) {
      remarks.add(Remark::Kind::unread_field, field.key());
    }
  });
  return is_learnt;
}

JsonValue system_prompt_of(const RecordView& record) {
  return record[is_empty_field(record["system"]) ? "system_prompt" : "system"];
}

}  // namespace lockstep
