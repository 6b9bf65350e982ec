#include "data/ingest/json_array.h"

#include <utility>

#include "core/error.h"

namespace lockstep {

void JsonArraySplitter::add(std::string_view piece, std::string& lines) {
  for (const char letter : piece) {
    if (!is_in_string_) {
      add_outside_a_string(letter, lines);
      continue;
    }
    lines += letter == '\n' ? '\t' : letter;  // as invalid as a line end is in a string, but within one line
    is_in_string_ = is_escaped_ || letter != '"';
    is_escaped_ = !is_escaped_ && letter == '\\';
  }
}

void JsonArraySplitter::add_outside_a_string(char letter, std::string& lines) {
  if (letter == ' ' || letter == '\t' || letter == '\n') {
    if (is_in_item_) lines += ' ';
    return;
  }
  if (has_ended_)
    refuse("more follows the end of its JSON array; a file is one array of records, or has an object on each line");
  if (depth_ == 1 && (letter == ',' || letter == ']')) {
    if (!is_in_item_ && (letter == ',' || items_ > 0))
      refuse("item {} of its JSON array is missing: there is a comma too many", items_ + 1);
    if (std::exchange(is_in_item_, false)) lines += '\n';
    ++items_;
    has_ended_ = letter == ']';
    return;
  }
  is_in_item_ = depth_ > 0;
  if (is_in_item_) lines += letter;
  is_in_string_ = letter == '"';
  if (letter == '[' || letter == '{') ++depth_;
  if ((letter == ']' || letter == '}') && depth_ > 1) --depth_;
}

void JsonArraySplitter::finish() const {
  if (!has_ended_)
    refuse("its JSON array is cut off in item {}, or a bracket or a quote there is not closed", items_ + 1);
}

}  // namespace lockstep
