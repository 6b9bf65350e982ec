// A checkpoint's table of contents. docs/checkpoint-format.md describes the file.
#pragma once

#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "data/history.h"
#include "optim/state.h"

namespace lockstep {

/// A "kind" of state, such as the master weights or one of Adam's moments, has one fp32 value for every element of the
/// parameters that have it, and files of its own.
inline constexpr const char* kWeightsKind = "weights";
/// The initial weights. Unlike the other kinds, it has only the tensors that `monitoring.drift` follows.
inline constexpr const char* kInitialKind = "initial";

/// Small files that a checkpoint carries unchanged, such as the tokenizer's: file name to contents.
using Attachments = std::map<std::string, std::string>;
inline constexpr const char* kAttachmentKind = "attachment";

/// The weights that a run began with.
struct InitSource {
  std::string name;    ///< `model.init_from`; empty if the weights were initialised at random
  std::string folder;  ///< the absolute path that `name` resolved to
  std::string fingerprint;
  int64_t seed = 0;      ///< of the random initialisation
  double deviation = 0;  ///< its standard deviation
  // The deviations of particular matrices, as in `ModelSpec`; negative where `deviation` decides.
  double embedding_deviation = -1;
  double residual_deviation = -1;
  double head_deviation = -1;
  std::string files_checksum;  ///< both checksums are exact, unlike the fingerprint; see training/weights/identity.h
  std::string values_checksum;
};

/// The model that `distill.teacher` named.
struct TeacherRecord {
  InitSource weights;  ///< only its name, folder, fingerprint and checksums
  std::string key;     ///< a checksum of its values and its architecture, which names the run's own copy
};

/// The checkpoint of another run that this run was branched from (`run.branch_from`).
struct BranchPoint {
  std::string folder;  ///< the checkpoint's path at the time of the branch
  int64_t step = 0;
  std::string checksum;  ///< that checkpoint's `Manifest::state_checksum`
};

/// What a replay of a run's latest steps must repeat to get their bits; see training/checkpoint/conditions.h.
struct Conditions {
  std::string arithmetic;  ///< how the hardware and the kernels round; empty if the checkpoint does not say
  int64_t since_step = 0;  ///< every later step was trained with that arithmetic, and with the manifest's config
  std::string change;      ///< what changed at that step
};

/// How far a run has come.
struct Counters {
  int64_t step = 0;
  int64_t consumed_tokens = 0;
  int64_t skipped_steps = 0;
  int64_t non_finite_steps = 0;  ///< consecutive steps with a non-finite gradient, ending at `step`
  int64_t num_tokens = 0;        ///< under DPO: the tokens of the pairs that were trained on, without padding
};

/// One shard of a tensor: a rectangle in the unsharded tensor's coordinates, stored row-major. A vector is one row.
struct Piece {
  std::string tensor;
  Range rows;
  Range cols;
  int64_t offset = 0;  ///< in bytes, from the start of the file
};

struct ShardFile {
  std::string name;
  std::string kind;
  int64_t bytes = 0;
  std::string checksum;
  std::vector<Piece> pieces;
};

struct Manifest {
  static constexpr int kFormat = 2;

  Counters counters;
  NamedState state;
  DataHistory data;
  std::string config;                     ///< resolved, as YAML
  std::string tokenizer;                  ///< the tokenizer's name; empty if it is not known
  std::optional<InitSource> init_source;  ///< absent in format 1
  std::optional<BranchPoint> branch;
  std::optional<TeacherRecord> teacher;
  Conditions conditions;
  std::string digest;  ///< see `StateChecksums`; empty in checkpoints that were saved without one
  int ranks = 0;       ///< the world size of the job that saved the checkpoint
  std::map<std::string, std::vector<int64_t>> shapes;
  std::vector<ShardFile> files;

  int64_t bytes() const;
  /// A checksum of the files' checksums, which identifies the checkpoint.
  std::string state_checksum() const;
};

/// Thrown for a manifest of a later format. Unlike a damaged checkpoint, such a one must never be skipped for an older.
class NewerFormat : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The manifest as JSON, whose first line holds the checksum of the rest.
std::string manifest_text(const Manifest& manifest);
/// Throws NewerFormat, or for any other fault an InputError that completes "the manifest …".
Manifest parse_manifest(std::string_view text);

}  // namespace lockstep
