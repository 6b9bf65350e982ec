#include "data/tokenizer/unicode.h"

#include <utf8proc.h>
#include <bitset>
#include <map>

#include "core/io/utf8.h"

namespace lockstep::unicode {
namespace {

constexpr std::string_view kVersion9 = "Unicode9";

struct Tables {
  Tables() {
    for (const auto& [name, ranges] : by_name) {
      for (const Range range : ranges) {
        for (int64_t code = range.begin; code < range.end; ++code) (name == kVersion9 ? version_9 : recent).set(code);
      }
    }
  }

  std::map<std::string_view, std::vector<Range>> by_name = {
#include "data/tokenizer/unicode_tables.inc"
  };
  std::bitset<0x110000> recent;
  std::bitset<0x110000> version_9;
};

const Tables& tables() {
  static const Tables tables;
  return tables;
}

}  // namespace

const std::vector<Range>* recent_characters(std::string_view property) {
  const auto found = tables().by_name.find(property);
  return found == tables().by_name.end() || property == kVersion9 ? nullptr : &found->second;
}

bool has_recent_characters(std::string_view text) {
  const auto& recent = tables().recent;
  for (size_t at = 0; at < text.size(); ++at) {
    if (static_cast<unsigned char>(text[at]) >= 0xC0 && recent[utf8::code_of(utf8::character_at(text, at))])
      return true;
  }
  return false;
}

bool is_in_version_9(uint32_t code) { return tables().version_9[code]; }

uint32_t upper_case_of(uint32_t code) { return utf8proc_toupper(static_cast<int32_t>(code)); }
uint32_t lower_case_of(uint32_t code) { return utf8proc_tolower(static_cast<int32_t>(code)); }

bool is_printable(uint32_t code) {
  const char category = utf8proc_category_string(static_cast<int32_t>(code))[0];
  return code == ' ' || (category != 'C' && category != 'Z');
}

}  // namespace lockstep::unicode
