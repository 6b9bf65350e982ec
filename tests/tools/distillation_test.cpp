// Distillation in the program: the teacher, resumes, the other commands, and bad input.
#include <cmath>

#include "tests/tools/program_test.h"

namespace lockstep::test {
namespace {

class Distillation : public ProgramTest {
 protected:
  Distillation() {
    succeed(
        kTrain +
        "run.dir=teacher model.num_layers=3 model.hidden_size=48 model.num_attention_heads=6 training.train_iters=20");
  }

  const std::string keys = "training.objective=distill distill.teacher=teacher data.split=9,1 training.eval_iters=2 ";
  const std::string distil = kTrain + keys;
};

TEST_F(Distillation, AStudentThatIsItsTeacherHasNoKl) {
  succeed(distil + "model=null model.init_from=teacher distill.ratio=1 distill.temperature=3 optimizer.lr=0");
  for (const nlohmann::json& line : metrics()) {
    EXPECT_EQ(line["kl_loss"], 0);
    EXPECT_EQ(line["loss"], 0);
    EXPECT_GT(line["lm_loss"], 1);
  }
}

TEST_F(Distillation, ResumesOnAnyLayoutWithTheSameTeacher) {
  const std::string bitwise = distil + "run.bitwise=true checkpoint.save_interval=2 ";
  succeed(bitwise + "run.dir=whole");
  succeed("mpirun -n 4 " + bitwise + "parallel.tensor=2 parallel.pipeline=2 run.exit_interval=2");
  // The teacher's run goes on, and the student keeps to the checkpoint that it began with.
  succeed("lockstep train teacher/resolved_config.yaml training.train_iters=22 optimizer.lr_decay_iters=99");
  succeed("mpirun -n 2 " + bitwise + "parallel.zero_stage=3");
  EXPECT_EQ(tensors("run"), tensors("whole"));
  const nlohmann::json last = metrics().back();
  EXPECT_LT(last["kl_loss"], metrics().front()["kl_loss"]);
  EXPECT_NEAR(last["valid_loss"], (double{last["valid_lm_loss"]} + double{last["valid_kl_loss"]}) / 2, 1e-12);

  const auto result = nlohmann::json::parse(succeed("lockstep eval run --json").out);
  EXPECT_EQ(result["valid_loss"], last["valid_loss"]);
  EXPECT_NEAR(std::log(double{result["perplexity"]}), last["valid_lm_loss"], 1e-9);
  EXPECT_TRUE(contains(succeed("lockstep verify run --replay").out, "every bit agrees"));

  succeed("rm -r run/checkpoints/teacher-* && mv teacher/checkpoints/step-00000020 copy");
  expect_refusal(bitwise + "training.train_iters=5", "has other weights than the run has learnt from");
  EXPECT_TRUE(contains(succeed(bitwise + "training.train_iters=5 distill.teacher=copy").out, "distill.teacher: "));
  succeed(
      "rm -r teacher copy run/checkpoints/teacher-*; lockstep eval run training.objective=cross_entropy && lockstep "
      "export run --output model");
}

TEST_F(Distillation, TheRunOutlivesItsTeacher) {
  succeed("lockstep export teacher --output folder && cp -r teacher base");
  succeed(kTrain + "run.dir=adapters model=null model.init_from=base lora.rank=2 && rm -r base");
  for (const std::string teacher : {"teacher", "folder", "adapters"}) {
    SCOPED_TRACE(teacher);
    const std::string train = distil + "run.bitwise=true distill.teacher=" + teacher + " ";
    succeed("rm -rf run whole branch && " + train + "run.dir=whole");
    succeed(train + "run.exit_interval=2");
    succeed("rm -r " + teacher + " && mkdir $(echo run/checkpoints/teacher-*)/base-0.partial");
    succeed(train + "run.dir=branch run.branch_from=run training.train_iters=3");
    EXPECT_FALSE(contains(succeed("mpirun -n 2 " + train).out, "no tokenizer"));
    EXPECT_EQ(tensors("run"), tensors("whole"));
    succeed("test ! -e run/checkpoints/teacher-*/base-0.partial && rm -r run && lockstep eval branch");
  }
}

TEST_F(Distillation, TeachersWithTheSameWeightsStayApart) {
  succeed("lockstep export teacher --output first && cp -r first second");
  succeed("sed -i -E 's/(_eps[a-z]*.: *)[-0-9.e]+/\\10.5/' second/config.json");
  const std::string train = distil + "run.bitwise=true checkpoint.save_interval=1 checkpoint.keep=9 ";
  succeed(train + "distill.teacher=first run.exit_interval=2 && cp -r run same");
  succeed(train + "distill.teacher=second");
  EXPECT_TRUE(contains(succeed("lockstep verify run --replay --from 1").out, "every bit agrees"));

  // Another spelling is no other teacher.
  succeed("mv first original && cp -r second first && " + train + "run.dir=whole distill.teacher=original");
  succeed("cp -r same bare && " + train + "run.dir=same distill.teacher=./first/");
  EXPECT_EQ(tensors("same"), tensors("whole"));
  EXPECT_NE(tensors("run"), tensors("whole"));
  expect_refusal("rm -r bare/checkpoints/teacher-* && " + train + "run.dir=bare distill.teacher=first",
                 "has another config");
}

TEST_F(Distillation, ADamagedCopyOfTheTeacherIsNamed) {
  succeed(distil + "run.exit_interval=2 && rm -r teacher");
  EXPECT_TRUE(contains(succeed("lockstep inspect run").out, "checkpoints/teacher-"));
  succeed("truncate -s -4 run/checkpoints/teacher-*/base-*/weights-*");
  expect_refusal(distil, "is damaged");
  expect_refusal("lockstep inspect run", "damaged");
}

TEST_F(Distillation, ThePlanHasTheTeachersMemory) {
  const auto planned = [&](const std::string& more) {
    return nlohmann::json::parse(succeed("lockstep plan a.yaml --ranks 1 --json --hardware h100 " + more).out);
  };
  EXPECT_GT(planned(keys)["memory"][0]["weights_mb"], 3 * double{planned("")["memory"][0]["weights_mb"]});
  EXPECT_TRUE(contains(succeed("lockstep plan a.yaml --ranks 4 --search --hardware h100 " + keys).out, "teacher"));
  EXPECT_TRUE(contains(succeed("mpirun -n 2 lockstep verify a.yaml parallel.pipeline=2 " + keys).out, "verified"));
}

TEST_F(Distillation, BadInputGetsOneMessage) {
  expect_refusal("mpirun -n 2 " + distil + "model.vocab_size=300",
                 "whose vocabulary has 257 ids, but the student's has 300");
  succeed(kTrain + "run.dir=other model.vocab_size=2000 training.train_iters=1 data.tokenizer='" +
          fixture_path("tokenizers/qwen2") + "'");
  expect_refusal(distil + "distill.teacher=other model.vocab_size=2000", "whose vocabulary has other tokens");
  expect_refusal("mpirun -n 4 " + distil + "parallel.tensor=4",
                 "for the teacher teacher: command line: parallel.tensor is 4");
  expect_refusal("mpirun -n 2 " + distil + "parallel.expert=2", "parallel.expert applies only with model.num_experts");
  expect_refusal(distil + "distill.teacher=nowhere", "distill.teacher cannot be used");
  expect_refusal(distil + "distill.teacher=null", "distill.teacher is missing");
  succeed(kTrain + keys + "run.dir=stopped run.exit_interval=1");
  expect_refusal(kTrain + "data.split=9,1 run.dir=stopped", "was distilled from teacher");
  expect_refusal(kTrain + "distill.teacher=teacher", "applies only with training.objective distill");
}

}  // namespace
}  // namespace lockstep::test
