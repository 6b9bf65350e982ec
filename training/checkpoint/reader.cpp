#include "training/checkpoint/reader.h"

#include <algorithm>

#include "core/error.h"
#include "core/io/checksum.h"
#include "core/system/file.h"

namespace lockstep {
namespace {

constexpr int64_t kElementsAtATime = kMiB;
constexpr size_t kMostHeldFiles = 256;

/// A model's buffers are small, and lie in the manifest's state under their tensors' names.
bool is_a_buffer(const Manifest& manifest, const std::string& name) {
  return name.starts_with("model.") && manifest.state.contains(name);
}

class CheckpointWeights : public WeightSource {
 public:
  CheckpointWeights(Checkpoint checkpoint, std::string kind)
      : checkpoint_(std::move(checkpoint)), kind_(std::move(kind)) {
    for (const ShardFile& file : checkpoint_.manifest().files) {
      for (const Piece& piece : file.pieces) {
        if (file.kind == kind_) shapes_[piece.tensor] = checkpoint_.manifest().shapes.at(piece.tensor);
      }
    }
    for (const auto& [name, values] : checkpoint_.manifest().state) {
      if (kind_ == kWeightsKind && is_a_buffer(checkpoint_.manifest(), name)) shapes_[name] = {std::ssize(values)};
    }
  }

  const Shapes& shapes() const override { return shapes_; }
  std::vector<float> read(const std::string& tensor, Range rows, Range cols) const override {
    if (!is_a_buffer(checkpoint_.manifest(), tensor)) return checkpoint_.read(kind_, tensor, rows, cols);
    const std::vector<double>& values = checkpoint_.manifest().state.at(tensor);
    return {values.begin() + cols.begin, values.begin() + cols.end};
  }

 private:
  Checkpoint checkpoint_;
  std::string kind_;
  Shapes shapes_;
};

}  // namespace

Checkpoint::Checkpoint(std::filesystem::path folder, Manifest manifest)
    : folder_(std::move(folder)), manifest_(std::move(manifest)) {
  for (size_t file = 0; file < manifest_.files.size(); ++file) {
    const ShardFile& shard = manifest_.files[file];
    for (size_t piece = 0; piece < shard.pieces.size(); ++piece) {
      places_[{shard.kind, shard.pieces[piece].tensor}].push_back({file, piece});
    }
    try {
      if (manifest_.files.size() <= kMostHeldFiles) held_.emplace(shard.name, open(shard));
    } catch (const InputError&) {
      continue;  // the error is reported when the file is read or checked
    }
  }
}

std::shared_ptr<const InputFile> Checkpoint::open(const ShardFile& file) const {
  return held_.contains(file.name) ? held_.at(file.name) : std::make_shared<const InputFile>(folder_ / file.name);
}

std::string Checkpoint::find_damage(const ShardFile& file, Heartbeat& heartbeat) const {
  if (!held_.contains(file.name) && is_missing(folder_ / file.name)) return file.name + " is missing";
  const std::shared_ptr<const InputFile> handle = open(file);
  const InputFile& input = *handle;
  if (input.size() != file.bytes)
    return fmt::format("{} has {} bytes instead of {}", file.name, input.size(), file.bytes);
  Checksum checksum;
  std::vector<std::byte> chunk(std::min(kMiB, file.bytes));
  for (int64_t done = 0; done < file.bytes; done += kMiB) {
    const std::span part = std::span(chunk).first(std::min(kMiB, file.bytes - done));
    input.read_at(done, part);
    checksum.add(part);
    heartbeat.pulse();
  }
  return checksum.text() == file.checksum ? "" : file.name + " does not match its checksum";
}

std::vector<float> Checkpoint::read(const std::string& kind, const std::string& tensor, Range rows, Range cols) const {
  const auto places = places_.find({kind, tensor});
  if (places == places_.end()) refuse("{} has no {} for {}", folder_.string(), kind, tensor);
  std::vector<float> values(rows.size() * cols.size());
  std::vector<float> stored;
  int64_t filled = 0;
  for (const Place& place : places->second) {
    const ShardFile& file = manifest_.files[place.file];
    const Piece& piece = file.pieces[place.piece];
    const Range own_rows = rows.overlap(piece.rows);
    const Range own_cols = cols.overlap(piece.cols);
    if (own_rows.size() == 0 || own_cols.size() == 0) continue;

    // Read whole stored rows in one call: a call for each row would cost more than the columns that are thrown away.
    const int64_t width = piece.cols.size();
    stored.resize(own_rows.size() * width);
    open(file)->read_at(piece.offset + (own_rows.begin - piece.rows.begin) * width * size_of(DType::fp32),
                        std::as_writable_bytes(std::span(stored)));
    for (int64_t row = own_rows.begin; row < own_rows.end; ++row) {
      std::copy_n(&stored[(row - own_rows.begin) * width + own_cols.begin - piece.cols.begin], own_cols.size(),
                  &values[(row - rows.begin) * cols.size() + own_cols.begin - cols.begin]);
    }
    filled += own_rows.size() * own_cols.size();
  }
  if (filled != std::ssize(values))
    refuse("{}: the pieces of {} do not make up its {}", folder_.string(), tensor, kind);
  return values;
}

Attachments Checkpoint::attachments() const {
  Attachments attachments;
  for (const ShardFile& file : manifest_.files) {
    if (file.kind != kAttachmentKind) continue;
    const std::shared_ptr<const InputFile> input = open(file);
    std::string& contents = attachments[file.name] = std::string(input->size(), '\0');
    input->read_at(0, std::as_writable_bytes(std::span(contents)));
  }
  return attachments;
}

void Checkpoint::load(const ParameterTable& table, const StateBuffer& buffer) const {
  for (const Block& block : buffer.among(table.blocks_in(table.owned(), kElementsAtATime))) {
    const ParameterSpec& spec = block.parameter->spec;
    const auto shape = manifest_.shapes.find(spec.name);
    if (shape == manifest_.shapes.end() || shape->second != spec.shape()) {
      refuse("{} has no {} of this model's shape", folder_.string(), spec.name);
    }
    upload_floats(table.backend(), read(buffer.kind, spec.name, block.rows, block.cols),
                  buffer.values.at(block.flat()));
    table.backend().heartbeat().pulse();
  }
}

std::shared_ptr<const WeightSource> weights_in(Checkpoint checkpoint, std::string kind) {
  return std::make_shared<CheckpointWeights>(std::move(checkpoint), std::move(kind));
}

}  // namespace lockstep
