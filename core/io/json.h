// All JSON that comes from outside is parsed here, quickly, and with errors that name the field. This keeps simdjson's
// header out of every other file. JSON is written with nlohmann's trees.
#pragma once

#include <array>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "core/function_ref.h"
#include "core/integer.h"

namespace lockstep {

/// A view into the text that a JsonParser read last. A missing field is null. Reading a value as the wrong type throws
/// an InputError; the caller adds which file it was.
class JsonValue {
 public:
  enum class Type : std::uint8_t { null, boolean, number, string, array, object };

  JsonValue() = default;

  Type type() const { return type_; }
  std::string_view type_name() const;
  bool is_null() const { return type_ == Type::null; }
  /// False for a field that its object lacks, unlike one that is there and is null.
  bool is_present() const { return handle_ != Handle(); }
  /// The value as JSON on one line, for messages.
  std::string text() const;
  /// The key of this field, or of the array that this value is an item of.
  std::string_view key() const { return key_; }

  std::string_view string() const;
  double number_or(double if_null) const;
  /// Whether this is a number that was written without a fraction or an exponent, and fits 64 bits.
  bool is_integer() const;
  int64_t any_integer() const;
  /// Refuses a value that is not an integer in `allowed`.
  int64_t integer(Range allowed) const;
  bool boolean_or(bool if_null) const;
  std::string_view string_or(std::string_view if_null) const { return is_null() ? if_null : string(); }

  /// The field with that key; of duplicates, the last. Null has no fields, items or members. `key` must outlive the
  /// result.
  JsonValue operator[](std::string_view key) const;
  std::vector<JsonValue> items() const;
  void for_each_member(FunctionRef<void(const JsonValue&)> visit) const;

 private:
  friend class JsonParser;
  using Handle = std::array<uint64_t, 2>;

  JsonValue(Handle handle, std::string_view key);
  void expect(Type type) const;

  Handle handle_ = {};
  std::string_view key_;
  Type type_ = Type::null;
};

/// A parser for one thread. It reuses its memory from one text to the next.
class JsonParser {
 public:
  JsonParser();
  ~JsonParser();

  /// Refuses all but one object in UTF-8, nested at most 1,024 deep.
  JsonValue parse_object(std::string_view text);
  /// The same for a value of any type.
  JsonValue parse(std::string_view text);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// Appends `text` as a JSON string, in quotes. Only quotes, backslashes and control characters are escaped.
void append_json_string(std::string& json, std::string_view text);

/// Parses a JSON object that is to be changed and written again. It refuses what JsonParser does, naming `source`.
nlohmann::json parse_json_to_edit(std::string_view text, std::string_view source);

/// A tree of nlohmann's as text: on one line, or with an indent. Bytes that are not UTF-8 become U+FFFD.
template <class Tree>
std::string dump_json(const Tree& tree, int indent = -1) {
  return tree.dump(indent, ' ', false, Tree::error_handler_t::replace);
}

}  // namespace lockstep
