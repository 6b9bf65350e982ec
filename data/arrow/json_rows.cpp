#include "data/arrow/json_rows.h"

#include <arrow/array.h>
#include <arrow/extension_type.h>
#include <arrow/scalar.h>
#include <fmt/format.h>
#include <algorithm>
#include <cmath>

#include "core/io/json.h"
#include "core/io/utf8.h"

namespace lockstep {
namespace {

using arrow::Type;

/// Writes the values of columns as JSON.
class JsonWriter {
 public:
  explicit JsonWriter(std::string& json) : json_(json) {}

  void write(const arrow::Array& array, int64_t row) {
    if (array.IsNull(row)) {
      json_ += "null";
    } else if (!write_number(array, row) && !write_text(array, row) && !write_nested(array, row)) {
      append_json_string(json_, array.GetScalar(row).ValueOr(arrow::MakeNullScalar(array.type()))->ToString());
    }
  }

  void write_member(std::string_view name, const arrow::Array& array, int64_t row) {
    if (json_.back() != '{') json_ += ',';
    append_json_string(json_, name);
    json_ += ':';
    write(array, row);
  }

 private:
  template <class Array>
  bool integer(const arrow::Array& array, int64_t row) {
    const fmt::format_int digits(+static_cast<const Array&>(array).Value(row));
    json_.append(digits.data(), digits.size());
    return true;
  }

  template <class Array>
  bool real(const arrow::Array& array, int64_t row) {
    const auto value = static_cast<const Array&>(array).Value(row);
    const std::string text = std::isfinite(value) ? fmt::format("{}", value) : "null";
    json_.append(text).append(text.find_first_of(".en") == std::string::npos ? ".0" : "");
    return true;
  }

  bool write_number(const arrow::Array& array, int64_t row) {
    switch (array.type_id()) {
      case Type::BOOL:
        json_ += static_cast<const arrow::BooleanArray&>(array).Value(row) ? "true" : "false";
        return true;
      case Type::INT8:
        return integer<arrow::Int8Array>(array, row);
      case Type::INT16:
        return integer<arrow::Int16Array>(array, row);
      case Type::INT32:
        return integer<arrow::Int32Array>(array, row);
      case Type::INT64:
        return integer<arrow::Int64Array>(array, row);
      case Type::UINT8:
        return integer<arrow::UInt8Array>(array, row);
      case Type::UINT16:
        return integer<arrow::UInt16Array>(array, row);
      case Type::UINT32:
        return integer<arrow::UInt32Array>(array, row);
      case Type::UINT64:
        return integer<arrow::UInt64Array>(array, row);
      case Type::FLOAT:
        return real<arrow::FloatArray>(array, row);
      case Type::DOUBLE:
        return real<arrow::DoubleArray>(array, row);
      default:
        return false;
    }
  }

  /// The bytes of a value of any string or binary type; nothing for other types.
  static std::optional<std::string_view> bytes_of(const arrow::Array& array, int64_t row) {
    const Type::type type = array.type_id();
    if (arrow::is_binary_like(type)) return static_cast<const arrow::BinaryArray&>(array).GetView(row);
    if (arrow::is_large_binary_like(type)) return static_cast<const arrow::LargeBinaryArray&>(array).GetView(row);
    if (type == Type::STRING_VIEW || type == Type::BINARY_VIEW)
      return static_cast<const arrow::BinaryViewArray&>(array).GetView(row);
    if (type == Type::FIXED_SIZE_BINARY) return static_cast<const arrow::FixedSizeBinaryArray&>(array).GetView(row);
    return std::nullopt;
  }

  bool write_text(const arrow::Array& array, int64_t row) {
    const std::optional<std::string_view> bytes = bytes_of(array, row);
    if (!bytes) return false;
    const bool is_string = arrow::is_string(array.type_id()) || array.type_id() == Type::STRING_VIEW;
    if (is_string || utf8::valid_length(*bytes) == bytes->size()) {
      append_json_string(json_, *bytes);
    } else {
      json_ += fmt::format(R"({{"bytes":{}}})", bytes->size());
    }
    return true;
  }

  template <class Array>
  bool list(const arrow::Array& array, int64_t row) {
    const auto& lists = static_cast<const Array&>(array);
    json_ += '[';
    for (int64_t i = 0; i < lists.value_length(row); ++i) {
      if (i > 0) json_ += ',';
      write(*lists.values(), lists.value_offset(row) + i);
    }
    json_ += ']';
    return true;
  }

  bool structure(const arrow::StructArray& structs, int64_t row) {
    json_ += '{';
    for (int i = 0; i < structs.num_fields(); ++i) {
      if (!structs.field(i)->IsNull(row)) write_member(structs.type()->field(i)->name(), *structs.field(i), row);
    }
    json_ += '}';
    return true;
  }

  /// A map with text keys is an object, and any other a list of its entries.
  bool map(const arrow::MapArray& maps, int64_t row) {
    const int64_t first = maps.value_offset(row);
    if (maps.value_length(row) > 0 && !bytes_of(*maps.keys(), first)) return list<arrow::MapArray>(maps, row);
    json_ += '{';
    for (int64_t i = first; i < first + maps.value_length(row); ++i)
      write_member(bytes_of(*maps.keys(), i).value_or(""), *maps.items(), i);
    json_ += '}';
    return true;
  }

  /// `datasets` stores a value whose type varies as JSON text, under the extension type arrow.json.
  bool extension(const arrow::ExtensionArray& array, int64_t row) {
    const std::optional<std::string_view> text = bytes_of(*array.storage(), row);
    if (text && array.extension_type()->extension_name() == "arrow.json") {
      std::ranges::replace_copy_if(
          *text, std::back_inserter(json_), [](char letter) { return letter == '\n' || letter == '\r'; }, '\t');
    } else {
      write(*array.storage(), row);
    }
    return true;
  }

  bool write_nested(const arrow::Array& array, int64_t row) {
    switch (array.type_id()) {
      case Type::LIST:
        return list<arrow::ListArray>(array, row);
      case Type::LARGE_LIST:
        return list<arrow::LargeListArray>(array, row);
      case Type::FIXED_SIZE_LIST:
        return list<arrow::FixedSizeListArray>(array, row);
      case Type::LIST_VIEW:
        return list<arrow::ListViewArray>(array, row);
      case Type::LARGE_LIST_VIEW:
        return list<arrow::LargeListViewArray>(array, row);
      case Type::STRUCT:
        return structure(static_cast<const arrow::StructArray&>(array), row);
      case Type::MAP:
        return map(static_cast<const arrow::MapArray&>(array), row);
      case Type::EXTENSION:
        return extension(static_cast<const arrow::ExtensionArray&>(array), row);
      case Type::DICTIONARY: {
        const auto& coded = static_cast<const arrow::DictionaryArray&>(array);
        write(*coded.dictionary(), coded.GetValueIndex(row));
        return true;
      }
      default:
        return false;
    }
  }

  std::string& json_;
};

}  // namespace

void append_row(const arrow::RecordBatch& batch, int64_t row, std::string& json) {
  JsonWriter writer(json);
  json += '{';
  for (int i = 0; i < batch.num_columns(); ++i) writer.write_member(batch.column_name(i), *batch.columns()[i], row);
  json += '}';
}

}  // namespace lockstep
