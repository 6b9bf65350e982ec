#include "training/checkpoint/manifest.h"

#include <nlohmann/json.hpp>

#include "core/error.h"
#include "core/io/checksum.h"
#include "core/io/json.h"
#include "core/text.h"

namespace lockstep {

using Json = nlohmann::json;

// The members' names are the format's keys.
static void to_json(Json& json, const Range& range) { json = {range.begin, range.end}; }
static void from_json(const Json& json, Range& range) { range = {json.at(0), json.at(1)}; }
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Counters, step, consumed_tokens, skipped_steps, non_finite_steps)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Piece, tensor, rows, cols, offset)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ShardFile, name, kind, bytes, checksum, pieces)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(DatasetId, name, fingerprint, tokens, checksum, reading, held_out,
                                                truncated)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(DataSource, dataset, weight, first_sample)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(DataSegment, first_step, global_batch_size, seq_length, seed, sources,
                                                blended)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(InitSource, name, folder, fingerprint, seed, deviation,
                                                embedding_deviation, residual_deviation, head_deviation, files_checksum,
                                                values_checksum)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(BranchPoint, folder, step, checksum)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Conditions, arithmetic, since_step, change)

namespace {

std::string first_line_for(std::string_view rest) {
  return fmt::format("{{\"checksum\": \"{}\",\n", Checksum::of(rest));
}

/// JSON strings are Unicode, and a folder's name need not be. Such a name's raw bytes are stored too, as
/// `folder_bytes`.
Json json_of(const InitSource& init_source) {
  Json json = init_source;
  if (printable(init_source.folder) != init_source.folder)
    json["folder_bytes"] = std::vector<std::uint8_t>(init_source.folder.begin(), init_source.folder.end());
  return json;
}

InitSource init_source_from(const Json& json) {
  auto init_source = json.get<InitSource>();
  const auto bytes = json.value("folder_bytes", std::vector<std::uint8_t>());
  if (!bytes.empty()) init_source.folder.assign(bytes.begin(), bytes.end());
  return init_source;
}

/// Checks the file names and the pieces' bounds, which the reader relies on. The checksum rules out accidents, so this
/// is for manifests that other programs write.
void check_pieces(const Manifest& manifest) {
  for (const ShardFile& file : manifest.files) {
    if (file.name.find('/') != std::string::npos) refuse("names a file outside its folder: {}", file.name);
    for (const Piece& piece : file.pieces) {
      const auto found = manifest.shapes.find(piece.tensor);
      if (found == manifest.shapes.end()) refuse("has no shape for {}", piece.tensor);
      const std::vector<int64_t>& shape = found->second;
      if (shape.empty() || shape.size() > 2 ||
          piece.rows.overlap({0, shape.size() == 2 ? shape[0] : 1}) != piece.rows ||
          piece.cols.overlap({0, shape.back()}) != piece.cols) {
        refuse("has a piece of {} that lies outside it", piece.tensor);
      }
    }
  }
}

}  // namespace

int64_t Manifest::bytes() const {
  int64_t total = 0;
  for (const ShardFile& file : files) total += file.bytes;
  return total;
}

std::string Manifest::state_checksum() const {
  Checksum checksum;
  for (const ShardFile& file : files) checksum.add(file.checksum);
  return checksum.text();
}

std::string manifest_text(const Manifest& manifest) {
  const DataHistory& data = manifest.data;
  std::vector<std::pair<const char*, Json>> members = {
      {"counters", manifest.counters},
      {"state", manifest.state},
      {"data", {{"segments", data.segments}, {"validation", data.validation}}},
      {"config", manifest.config},
      {"tokenizer", manifest.tokenizer.empty() ? Json() : Json{{"name", manifest.tokenizer}}},
      {"beginning", manifest.init_source ? json_of(*manifest.init_source) : Json()},
      {"branch", manifest.branch ? Json(*manifest.branch) : Json()},
      {"conditions", manifest.conditions},
      {"digest", manifest.digest},
      {"ranks", manifest.ranks},
      {"shapes", manifest.shapes},
      {"files", manifest.files}};
  if (const int64_t tokens = manifest.counters.num_tokens; tokens > 0) members.front().second["num_tokens"] = tokens;
  if (manifest.teacher)
    members.emplace_back("teacher", json_of(manifest.teacher->weights)).second["key"] = manifest.teacher->key;
  std::string rest = fmt::format("\"format\": {}", Manifest::kFormat);
  for (const auto& [name, value] : members) {
    rest += fmt::format(",\n\"{}\": {}", name, dump_json(value));
  }
  rest += "}\n";
  return first_line_for(rest) + rest;
}

Manifest parse_manifest(std::string_view text) try {
  if (!text.starts_with(first_line_for(text.substr(text.find('\n') + 1)))) refuse("does not match its checksum");
  const Json json = Json::parse(text);
  if (const int format = json.at("format"); format > Manifest::kFormat) {
    throw NewerFormat(fmt::format("has format {}, and this version of Lockstep reads up to {}; use a later one", format,
                                  Manifest::kFormat));
  }
  Manifest manifest{.counters = json.at("counters"),
                    .state = json.at("state"),
                    .data = {.segments = json.at("data").at("segments")},
                    .config = json.at("config"),
                    .tokenizer = json.at("tokenizer").is_null() ? "" : json.at("tokenizer").at("name"),
                    .conditions = json.value("conditions", Conditions()),
                    .digest = json.value("digest", ""),
                    .ranks = json.at("ranks"),
                    .shapes = json.at("shapes"),
                    .files = json.at("files")};
  if (const Json& validation = json.at("data").at("validation"); !validation.is_null()) {
    // Format 1 stores a single validation set, not a list.
    (validation.is_array() ? validation : Json::array({validation})).get_to(manifest.data.validation);
  }
  if (const Json init_source = json.value("beginning", Json()); !init_source.is_null())
    manifest.init_source = init_source_from(init_source);
  if (const Json branch = json.value("branch", Json()); !branch.is_null()) manifest.branch = branch.get<BranchPoint>();
  manifest.counters.num_tokens = json.at("counters").value("num_tokens", int64_t{0});
  if (const Json teacher = json.value("teacher", Json()); !teacher.is_null())
    manifest.teacher = TeacherRecord{init_source_from(teacher), teacher.value("key", "")};
  check_pieces(manifest);
  return manifest;
} catch (const Json::exception& error) {
  refuse("is malformed: {}", error.what());
}

}  // namespace lockstep
