#include "training/data/identity.h"

#include <algorithm>
#include <array>
#include <exception>
#include <map>
#include <utility>

#include "core/system/stopwatch.h"

namespace lockstep {
namespace {

bool on_any_rank(World& world, bool is_so) {
  std::array votes = {is_so ? 1.0 : 0.0};
  world.sum(votes);
  return votes[0] > 0;
}

using CorpusWork = FunctionRef<void(const Corpus& corpus, FunctionRef<void()> keep_alive)>;

/// Collective over `world`. Runs `work` on every corpus, and shares a failure among the ranks as `together` does. The
/// work may take one rank hours and another no time, so the ranks all-reduce a flag once a second while any of them
/// makes progress. No watchdog then takes the wait for a hang.
void read_each_corpus(const Datasets& sets, World& world, Log& log, CorpusWork work) {
  std::vector<const Corpus*> corpora = sets.corpora();
  // Ranks begin with different datasets, and find the others' checksums in the cache.
  if (!corpora.empty()) std::ranges::rotate(corpora, corpora.begin() + world.rank() % std::ssize(corpora));
  Stopwatch since_meeting;
  std::exception_ptr failure;
  try {
    for (const Corpus* corpus : corpora) {
      bool is_announced = false;
      work(*corpus, [&] {
        if (since_meeting.seconds() < 1) return;
        if (!std::exchange(is_announced, true))
          log.info("reading all of {} for its checksum, which is kept until the files change", corpus->name());
        on_any_rank(world, true);
        since_meeting = {};
      });
    }
  } catch (const std::exception&) {
    failure = std::current_exception();
  }
  while (on_any_rank(world, false)) {
  }
  together(world, [&] {
    if (failure) std::rethrow_exception(failure);
  });
}

}  // namespace

void identify_datasets(Datasets& sets, World& world, Log& log) {
  std::map<const Corpus*, DatasetId> found;
  read_each_corpus(sets, world, log, [&](const Corpus& corpus, FunctionRef<void()> keep_alive) {
    const std::string checksum = corpus.checksum(keep_alive);
    found[&corpus] = {.fingerprint = fingerprint(corpus), .checksum = is_fingerprint_sampled(corpus) ? checksum : ""};
    corpus.require_unwritten();
  });
  for (const Corpus* corpus : sets.corpora())
    require_same_everywhere(world, found[corpus].fingerprint + found[corpus].checksum, "the dataset " + corpus->name());
  for (std::vector<Dataset>* use : {&sets.train, &sets.valid}) {
    for (Dataset& set : *use) {
      if (!set.corpus) continue;
      set.id.fingerprint = found[set.corpus.get()].fingerprint;
      set.id.checksum = found[set.corpus.get()].checksum;
    }
  }
}

bool confirm_datasets(const Datasets& sets, World& world, Log& log) {
  bool was_touched = false;
  read_each_corpus(sets, world, log, [&](const Corpus& corpus, FunctionRef<void()> keep_alive) {
    if (corpus.confirm_contents(keep_alive)) was_touched = true;
  });
  return on_any_rank(world, was_touched);
}

}  // namespace lockstep
