// JSON from users' files. nlohmann's header is heavy, so include this in sources only.
#pragma once

#include <nlohmann/json.hpp>
#include <string_view>

#include "core/error.h"

namespace lockstep {

/// Refuses, naming `source`, anything but an object that nests at most 64 deep: copying and printing it recurse.
inline nlohmann::json parse_json_object(std::string_view text, std::string_view source) {
  constexpr int kDeepest = 64;
  int depth = 0;
  bool is_quoted = false;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '\\') {
      ++i;
    } else if (text[i] == '"') {
      is_quoted = !is_quoted;
    } else if (!is_quoted) {
      depth += text[i] == '[' || text[i] == '{' ? 1 : text[i] == ']' || text[i] == '}' ? -1 : 0;
      if (depth > kDeepest) refuse("{} nests more than {} deep", source, kDeepest);
    }
  }
  try {
    nlohmann::json json = nlohmann::json::parse(text);
    if (!json.is_object()) refuse("{} must be a JSON object, not {}", source, json.type_name());
    return json;
  } catch (const nlohmann::json::parse_error& error) {
    const std::string_view what = error.what();
    refuse("{} is not valid JSON: {}", source, what.substr(what.find("] ") + 2, 200));
  } catch (const nlohmann::json::out_of_range&) {
    refuse("{} has a number that is too large for JSON", source);
  }
}

}  // namespace lockstep
