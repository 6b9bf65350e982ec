// run.bitwise as a user meets it: digests, verify, and replays.
#include "core/cpu/instructions.h"
#include "core/io/checksum.h"
#include "core/system/file.h"
#include "tests/tools/program_test.h"
#include "training/checkpoint/store.h"

#include <algorithm>

namespace lockstep::test {
namespace {

class BitwiseRun : public ProgramTest {
 protected:
  std::string digest(const std::string& path) const {
    return nlohmann::json::parse(succeed("lockstep inspect --json " + path).out).at("digest");
  }

  /// Flips the last bit of one stored value and mends the file's checksum, as if memory had failed before the save.
  void flip_a_bit(const std::string& checkpoint, const std::string& kind, const std::string& tensor) const {
    Manifest manifest = read_manifest(folder.path(checkpoint));
    ShardFile& file = *std::ranges::find(manifest.files, kind, &ShardFile::kind);
    std::string bytes = read_bytes(folder.path(checkpoint + "/" + file.name));
    bytes[std::ranges::find(file.pieces, tensor, &Piece::tensor)->offset + 5 * sizeof(float)] ^= 1;
    file.checksum = Checksum::of(bytes);
    write_file_atomically(folder.path(checkpoint + "/" + file.name), bytes);
    write_file_atomically(folder.path(checkpoint + "/" + kManifestFile), manifest_text(manifest));
  }
};

TEST_F(BitwiseRun, EndsWithOneDigestThroughRampsAndResumesOnOtherLayouts) {
  const std::string train = kTrain +
                            "training.train_iters=6 training.rampup_batch_size=2,2,4 training.seq_length_warmup=8,4,4 "
                            "model.hidden_dropout=0.1 data.split=90,10 training.eval_interval=2 monitoring.norms=all ";
  const Outcome whole = succeed(train + "run.bitwise=true run.dir=whole");
  EXPECT_TRUE(contains(whole.out, "; digest " + digest("whole")));
  succeed("mpirun -np 2 " + train + "run.bitwise=true parallel.context=2 run.exit_interval=1");
  // A resume inherits the key.
  succeed("mpirun -np 4 " + train + "parallel.tensor=2 parallel.zero_stage=3 run.exit_interval=4");
  succeed(train + "run.threads=2 training.micro_batch_size=1");
  EXPECT_EQ(digest("run"), digest("whole"));
  EXPECT_EQ(tensors("run"), tensors("whole"));
  const auto without_memory = [&](const std::string& run) {
    std::vector<nlohmann::json> lines = exact_metrics(run);
    for (nlohmann::json& line : lines) line.erase("memory_max_allocated_mb");
    return lines;
  };
  EXPECT_EQ(without_memory("run"), without_memory("whole"));
  succeed(train + "run.bitwise=true run.dir=other run.seed=1");
  EXPECT_NE(digest("other"), digest("whole"));
}

TEST_F(BitwiseRun, VerifyComparesBits) {
  const std::string verify =
      "mpirun -np 4 lockstep verify a.yaml run.bitwise=true parallel.tensor=2 run.precision=bf16 ";
  EXPECT_TRUE(contains(succeed(verify).out, "every gradient and weight have one rank's bits"));
  expect_refusal("lockstep verify a.yaml run.bitwise=true --tolerance 1e-3",
                 "--tolerance has no effect with run.bitwise");
}

TEST_F(BitwiseRun, AReplayAgreesOnAnyLayoutAndCatchesAFlippedBit) {
  // The resume changes keys that decide nothing, and so are no excuse for a difference.
  const std::string train =
      kTrain + "run.bitwise=true training.train_iters=6 checkpoint.save_interval=2 training.skip_iters=5 ";
  succeed(train + "run.exit_interval=3 checkpoint.keep=9");
  succeed("mpirun -np 2 " + train + "parallel.pipeline=2 && rm -r run/checkpoints/step-00000003");
  const std::string before = succeed("find run -type f | sort | xargs cksum").out;
  const std::string agrees = "replayed steps 5 to 6: every bit agrees with the checkpoint; digest " + digest("run");
  EXPECT_TRUE(contains(succeed("lockstep verify run --replay").out, agrees));
  EXPECT_TRUE(contains(succeed("mpirun -np 2 lockstep verify run --replay parallel.tensor=2").out, agrees));
  EXPECT_TRUE(
      contains(succeed("lockstep verify run --replay --from 0").out, "replayed steps 1 to 2: every bit agrees"));
  EXPECT_EQ(succeed("find run -type f | sort | xargs cksum").out, before);

  flip_a_bit("run/checkpoints/step-00000004", "exp_avg", "model.layers.0.mlp.up_proj.weight");
  const Outcome flipped = shell("lockstep verify run --replay --from 2");
  EXPECT_EQ(flipped.status, 1);
  EXPECT_TRUE(contains(flipped.err, "The bits differ in 1 of "));
  EXPECT_TRUE(contains(flipped.err, "first in the exp_avg of model.layers.0.mlp.up_proj.weight"));
  EXPECT_TRUE(contains(flipped.err, "has computed wrongly"));

  expect_refusal("lockstep verify run --replay --from 3", "--from can be 0, 2, 4");
  expect_refusal("lockstep verify run --replay --from 6", "no checkpoint of step 6 with a later one");
  expect_refusal("lockstep verify run --replay optimizer.lr=1", "'optimizer.lr=1' has no place in a replay");
  expect_refusal("lockstep verify run", "to audit a run, add --replay");
  expect_refusal("lockstep verify a.yaml --replay", "--replay takes a run's folder");
  expect_refusal("lockstep verify run/checkpoints/step-00000006 --replay", "is a checkpoint");
}

TEST_F(BitwiseRun, AReplayStartsFromTheRunsOwnBeginning) {
  succeed(kTrain + "run.dir=base && " + kTrain + "run.bitwise=true model.init_from=base run.dir=tuned && " + kTrain +
          "run.bitwise=true model.init_from=base lora.rank=2 lora.dropout=0.1 run.dir=adapted && " + kTrain +
          "run.bitwise=true run.branch_from=base training.train_iters=6 run.dir=branch");
  for (const std::string run : {"tuned", "adapted", "branch", "base"})
    EXPECT_TRUE(contains(succeed("lockstep verify --replay " + run).out, "every bit agrees")) << run;
  expect_refusal("lockstep verify branch --replay --from 0", "was branched off at step 4");
}

TEST_F(BitwiseRun, AReplayThatMayDifferWithoutAFaultSaysWhy) {
  const auto message_of = [&](const std::string& replay) {
    const Outcome outcome = shell(replay);
    EXPECT_EQ(outcome.status, 1) << replay;
    EXPECT_FALSE(contains(outcome.err, "computed wrongly")) << replay;
    return outcome.err;
  };
  // A change that was undone, and whose checkpoints are gone.
  const std::string train = kTrain + "run.bitwise=true checkpoint.keep=1 ";
  succeed(train + "run.exit_interval=1 && " + train + "run.exit_interval=2 optimizer.weight_decay=0.5 && " + train +
          "run.exit_interval=3 && " + train);
  EXPECT_TRUE(
      contains(message_of("lockstep verify run --replay"), "a resume there changed optimizer.weight_decay: 0.5 -> "));

  succeed("mpirun -np 2 " + kTrain + "run.dir=ordinary");
  EXPECT_TRUE(contains(message_of("lockstep verify ordinary --replay"), "The run is not run.bitwise"));
  // The plainest set, because a processor's own bf16 dot product may round just as the emulated one does.
  const std::string plain = cpu::instruction_sets().end()[-2].name;
  succeed("LOCKSTEP_CPU_ISA=" + plain + " " + train + "run.dir=other run.precision=bf16");
  EXPECT_TRUE(contains(message_of("LOCKSTEP_CPU_ISA=EMULATED_BF16 lockstep verify other --replay"),
                       "this replay has that of EMULATED_BF16"));
}

TEST_F(BitwiseRun, NoticesProcessorsThatRoundDifferently) {
  const std::string train = kTrain + "run.bitwise=true run.precision=bf16 run.exit_interval=2 ";
  const std::string other = "env LOCKSTEP_CPU_ISA=EMULATED_BF16 ";
  expect_refusal("mpirun -np 1 " + train + ": -np 1 " + other + train, "run.bitwise needs ranks that round alike");
  EXPECT_TRUE(contains(succeed(train + "&& " + other + train).err, "warning: this resume changes the arithmetic"));
}

}  // namespace

}  // namespace lockstep::test
