#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace lockstep {

/// Turns a JSON array into JSONL as it streams past, with a line for each item. It only finds where the items end; they
/// are parsed later, as any line is.
class JsonArraySplitter {
 public:
  /// Appends what the next piece of the array gives to `lines`. The first piece must reach the opening bracket.
  void add(std::string_view piece, std::string& lines);
  /// Refuses an array that has not been closed.
  void finish() const;

 private:
  void add_outside_a_string(char letter, std::string& lines);

  int64_t depth_ = 0;
  int64_t items_ = 0;  ///< those that have ended
  bool has_ended_ = false;
  bool is_in_item_ = false;
  bool is_in_string_ = false;
  bool is_escaped_ = false;
};

}  // namespace lockstep
