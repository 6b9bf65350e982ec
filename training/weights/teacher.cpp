#include "training/weights/teacher.h"

#include "core/error.h"
#include "core/io/checksum.h"
#include "core/text.h"
#include "training/config/describe.h"
#include "training/config/layout.h"
#include "training/weights/held_model.h"
#include "training/weights/identity.h"
#include "training/weights/loading.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void reject_teacher(const Config& config, const std::string& problem, World& world) {
  together(world, [&] { config.reject("distill.teacher", problem); });
  throw std::logic_error("reject has returned");
}

std::string key_of(const StoredModel& model, const InitSource& weights) {
  return Checksum::of(weights.values_checksum + describe_architecture(model.config()));
}

StoredTeacher open_new_teacher(const Config& config, World& world, Log& log) try {
  StoredModel model = open_model(config.distill.teacher, world, log);
  const InitSource weights{.name = config.distill.teacher, .folder = model.absolute_folder()};
  return {std::move(model), {weights}};
} catch (const AgreedError& error) {
  reject_teacher(config, std::string("cannot be used: ") + error.what(), world);
}

/// "teacher", "./teacher" and "teacher/" are one name.
bool is_the_same_name(const std::string& a, const std::string& b) {
  return (fs::current_path() / a / "").lexically_normal() == (fs::current_path() / b / "").lexically_normal();
}

/// The checkpoint's teacher; nothing if it has none, or the config names another.
std::optional<StoredTeacher> open_known_teacher(const Config& config, const Checkpoint& resumed, World& world,
                                                Log& log) {
  const std::optional<TeacherRecord>& record = resumed.manifest().teacher;
  if (!record || !is_the_same_name(saved_config(resumed).distill.teacher, config.distill.teacher)) return std::nullopt;
  const std::string& folder = record->weights.folder;
  try {
    return open_recorded_teacher(resumed, *record, world, log);
  } catch (const AgreedError& error) {
    reject_teacher(
        config,
        fmt::format("is {}, but {}. The run's teacher was {}.\n"
                    "Put that back, or name a copy. To change the teacher, name the new one by another path. "
                    "To do without one, give training.objective=cross_entropy",
                    config.distill.teacher, error.what(), folder),
        world);
  }
}

}  // namespace

StoredTeacher open_recorded_teacher(const Checkpoint& checkpoint, const TeacherRecord& record, World& world, Log& log) {
  const fs::path store = CheckpointStore::teacher_name(record.key);
  std::vector<std::string> places = places_of_record(
      checkpoint, store / CheckpointStore::base_name(record.weights.fingerprint), record.weights.folder, world);
  places.push_back(record.weights.name);  // last, because a run may have trained further, or a hub id have changed
  std::vector<std::string> faults;
  for (const fs::path place : places) {
    try {
      StoredModel model = open_model(place, world, log);
      // The run's own copy is known by its folder, so a version that describes a config differently still opens it.
      const bool has_other_maths =
          !record.key.empty() && place.parent_path().filename() != store && key_of(model, record.weights) != record.key;
      const bool has_its_weights = has_the_weights_of(record.weights, model, world);
      if (has_its_weights && !has_other_maths) return {std::move(model), record};
      faults.push_back(fmt::format("{} has {} than the run has learnt from", place.string(),
                                   has_its_weights ? "another config" : "other weights"));
    } catch (const AgreedError& error) {
      const std::string_view message = error.what();  // its later lines advise on a new run
      faults.emplace_back(message.substr(0, message.find('\n')));
    }
  }
  throw AgreedError(faults.front(), 2);
}

TeacherRecord StoredTeacher::hold(const CheckpointStore& store, World& world, Log& log) const {
  TeacherRecord held = record;
  if (held.key.empty()) {
    identify(model, held.weights, world);
    held.key = key_of(model, held.weights);
  }
  const CheckpointStore own = store.of_teacher(held.key);
  together(world, [&] {
    if (world.rank() == 0) own.prepare();
  });
  hold_model(model, own, world, log);
  return held;
}

void StoredTeacher::load_into(Objective& objective, World& world) const {
  load_weights(*model.weights, objective.teacher()->parameters(), world);
}

void adopt_teacher(Config& config, const ModelSpec& teacher) {
  if (teacher.vocab_size != config.model.vocab_size) {
    const std::string hint =
        config.model.init_from.empty() && teacher.vocab_size > config.model.vocab_size
            ? fmt::format(". If the teacher only has spare ids after the same tokens, set model.vocab_size={}",
                          teacher.vocab_size)
            : "";
    config.reject(
        "distill.teacher",
        fmt::format("is {}, whose vocabulary has {} ids, but the student's has {}; distillation compares their "
                    "probabilities id by id, so it needs one vocabulary{}",
                    config.distill.teacher, with_commas(teacher.vocab_size), with_commas(config.model.vocab_size),
                    hint));
  }
  if (teacher.has_learned_positions() && teacher.max_position_embeddings < config.data.seq_length) {
    config.reject("data.seq_length",
                  fmt::format("is {}, but the teacher {} has only {}", config.data.seq_length, config.distill.teacher,
                              count_of(teacher.max_position_embeddings, "position")));
  }
  config.distill.model = teacher;
}

std::optional<StoredTeacher> open_teacher(Config& config, const Tokenizer* tokenizer,
                                          const std::optional<Checkpoint>& resumed, World& world, Log& log) {
  if (config.training.objective != ObjectiveKind::distill) return std::nullopt;
  std::optional<StoredTeacher> known = resumed ? open_known_teacher(config, *resumed, world, log) : std::nullopt;
  const bool is_known = known.has_value();
  StoredTeacher teacher = known ? std::move(*known) : open_new_teacher(config, world, log);
  const Tokenizer* theirs = teacher.model.tokenizer.tokenizer.get();
  together(world, [&] {
    adopt_teacher(config, teacher.model.config().model);
    if (tokenizer != nullptr && theirs != nullptr && tokenizer->fingerprint() != theirs->fingerprint()) {
      config.reject("distill.teacher",
                    fmt::format("is {}, whose vocabulary has other tokens than that of the student's tokenizer {}; "
                                "distillation compares their probabilities id by id, so it needs one vocabulary",
                                config.distill.teacher, tokenizer->name()));
    }
    resolve_layout(config, world.size());
  });
  if (!is_known && (tokenizer == nullptr || theirs == nullptr))  // the run's own copy may have no tokenizer
    log.info("the teacher or the student has no tokenizer, so only the sizes of their vocabularies are compared");
  return teacher;
}

}  // namespace lockstep
