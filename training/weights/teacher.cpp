#include "training/weights/teacher.h"

#include "core/error.h"
#include "core/text.h"
#include "training/config/layout.h"
#include "training/weights/identity.h"
#include "training/weights/loading.h"

namespace lockstep {
namespace {

[[noreturn]] void reject_teacher(const Config& config, const std::string& problem, World& world) {
  together(world, [&] { config.reject("distill.teacher", problem); });
  throw std::logic_error("reject has returned");
}

StoredTeacher open_new_teacher(const Config& config, World& world, Log& log) try {
  StoredModel model = open_model(config.distill.teacher, world, log);
  const InitSource record{.name = config.distill.teacher, .folder = model.absolute_folder()};
  return {std::move(model), record};
} catch (const AgreedError& error) {
  reject_teacher(config, std::string("cannot be used: ") + error.what(), world);
}

/// `distill.teacher` comes last, because a run may have trained further, and a hub id may have a new revision.
StoredTeacher open_known_teacher(const Config& config, const Checkpoint& resumed, const InitSource& record,
                                 World& world, Log& log) {
  const auto held = std::filesystem::path(kTeachersFolder) / CheckpointStore::base_name(record.fingerprint);
  std::vector<std::string> places = places_of_record(resumed, held, record.folder, world);
  places.push_back(config.distill.teacher);
  std::string problem;
  for (const std::string& place : places) {
    try {
      StoredModel model = open_model(place, world, log);
      if (has_the_weights_of(record, model, world)) return {std::move(model), record};
      problem = "has other weights than the run has learnt from";
    } catch (const AgreedError& error) {
      const std::string_view message = error.what();  // its later lines advise on a new run
      problem = fmt::format("cannot be used ({})", message.substr(0, message.find('\n')));
    }
  }
  reject_teacher(config,
                 fmt::format("is {}, which {}. The run's teacher was {}.\n"
                             "Put that back, or name a copy. To change the teacher, name the new one by another path. "
                             "To do without one, give training.objective=cross_entropy",
                             config.distill.teacher, problem, record.folder),
                 world);
}

}  // namespace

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
  const std::optional<InitSource> known = resumed && saved_config(*resumed).distill.teacher == config.distill.teacher
                                              ? resumed->manifest().teacher
                                              : std::nullopt;
  StoredTeacher teacher = known && resumed ? open_known_teacher(config, *resumed, *known, world, log)
                                           : open_new_teacher(config, world, log);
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
  if (!known && (tokenizer == nullptr || theirs == nullptr))  // the run's own copy may have no tokenizer
    log.info("the teacher or the student has no tokenizer, so only the sizes of their vocabularies are compared");
  return teacher;
}

}  // namespace lockstep
