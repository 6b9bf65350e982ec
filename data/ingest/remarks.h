// Remarks: notes and warnings for the user about documents that are not errors, such as a field that had no effect.
#pragma once

#include <compare>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "core/integer.h"

namespace lockstep {

struct Remark {
  /// `subject` is the name of the field concerned, unless the kind's comment says otherwise.
  enum class Kind : std::uint8_t {
    unread_field,     ///< a record's field was taken for metadata
    masked_answer,    ///< the field masks an assistant message out of the loss
    unlearnt_record,  ///< the field excludes the whole record from training
    ignored_field,    ///< a record's field was ignored, though other trainers act on it
    marked_context,   ///< the field asks for loss on a message that is not a response
    omitted_field,    ///< a message's field is missing from the chat template's output
    omitted_content,  ///< the chat template dropped part of a message; the subject is its role
    omitted_option,   ///< the chat template does not read the tools, or this one of `chat_template_kwargs`
    special_token,    ///< the text contains a special token, which is the subject
  };

  Kind kind = Kind::unread_field;
  std::string subject;

  std::strong_ordering operator<=>(const Remark&) const = default;
};

/// Data may have any number of fields. Remarks beyond this many share the subject `kOtherSubjects`.
inline constexpr size_t kMostRemarks = 64;
inline constexpr std::string_view kOtherSubjects = "…";

/// One document's remarks, each once.
class Remarks {
 public:
  void add(Remark::Kind kind, std::string_view subject);
  const std::vector<Remark>& all() const { return all_; }

 private:
  std::vector<Remark> all_;
};

struct RemarkCount {
  int64_t documents = 0;
  std::string first_place;  ///< the first such document's file, and its place there if it is a record
};
using RemarkCounts = std::map<Remark, RemarkCount>;

/// The entry of `counts` for a remark, created if need be. Beyond `kMostRemarks` entries, new subjects share one entry.
RemarkCount& count_for(const Remark& remark, RemarkCounts& counts);

}  // namespace lockstep
