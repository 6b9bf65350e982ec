#include "training/data/remark_text.h"

#include <map>

#include "core/text.h"

namespace lockstep {
namespace {

std::string_view headline_of(Remark::Kind kind) {
  switch (kind) {
    case Remark::Kind::unread_field:
      return "fields that are not read";
    case Remark::Kind::masked_answer:
      return "answers that are marked as not to be learnt are only context";
    case Remark::Kind::unlearnt_record:
      return "left out records that are marked as not to be learnt";
    case Remark::Kind::ignored_field:
      return "fields that may change what should be learnt have no effect";
    case Remark::Kind::marked_context:
      return "only the assistant's answers are learnt, though other messages are marked to be";
    case Remark::Kind::omitted_field:
      return "the chat template leaves out fields of messages";
    case Remark::Kind::omitted_content:
      return "the chat template leaves out all or part of the content of messages";
    case Remark::Kind::omitted_option:
      return "the chat template does not read these settings of records";
    case Remark::Kind::special_token:
      return "text that spells a special token is read as that token, which may end a document or a turn";
  }
  return "";
}

}  // namespace

void report_remarks(const RemarkCounts& remarks, Log& log) {
  std::map<Remark::Kind, std::string> lists;
  for (const auto& [remark, seen] : remarks) {
    std::string& list = lists[remark.kind];
    list += fmt::format("{}'{}'", list.empty() ? "" : ", ", remark.subject);
    if (remark.kind == Remark::Kind::unread_field) continue;
    list += fmt::format(" in {} (first at {})",
                        count_of(seen.documents, remark.kind == Remark::Kind::special_token ? "document" : "record"),
                        seen.first_place);
  }
  for (const auto& [kind, list] : lists) {
    if (kind == Remark::Kind::unread_field || kind == Remark::Kind::masked_answer) {
      log.info("{}: {}", headline_of(kind), list);
    } else {
      log.warn_once(fmt::format("{}: {}", headline_of(kind), list));
    }
  }
}

void report_doubtful_files(std::span<const std::filesystem::path> passed_over,
                           std::span<const std::filesystem::path> held_out, Log& log) {
  if (!passed_over.empty()) {
    log.warn_once(fmt::format("passed over {} not named as text, JSON, Parquet or Arrow; the first is {}",
                              count_of(std::ssize(passed_over), "file"), passed_over[0].string()));
  }
  if (!held_out.empty()) {
    log.warn_once(fmt::format("took in {} named like validation or test data; the first is {}",
                              count_of(std::ssize(held_out), "file"), held_out[0].string()));
  }
}

}  // namespace lockstep
