#include "tests/tools/program_test.h"

namespace lockstep::test {
namespace {

TEST_F(ProgramTest, PrepareReadsAFolderOfCompressedFilesAndTheDatasetOutlivesItsTokenizer) {
  succeed("cp -r " + fixture_path("tokenizers/llama3") + " model && mkdir in && gzip < text.txt > in/a.txt.gz && cp " +
          fixture_path("numbers.txt.zst") + " in && seq 300 > numbers.txt && : > in/README.md");
  const Outcome outcome = succeed("lockstep prepare in --tokenizer model --output packed --threads 3");
  EXPECT_TRUE(contains(outcome.out, "2 documents"));
  EXPECT_TRUE(contains(outcome.err, "passed over 1 file"));
  succeed(
      "lockstep prepare text.txt numbers.txt --tokenizer model --output plain && cmp plain.bin packed.bin && rm -r "
      "model");
  EXPECT_TRUE(contains(succeed(kTrain + "data.train=packed sample.tokens=3 sample.prompt=Once").out, "Once"));
}

TEST_F(ProgramTest, PrepareSaysWhatItMadeOfTheRecords) {
  folder.write("a.jsonl", "{\"prompt\": \"ab\", \"completion\": \"c\", \"text\": \"abc\"}\n{\n");
  expect_refusal("lockstep prepare a.jsonl --output a", "a.jsonl:2: not a JSON object");
  const Outcome as_text = succeed("lockstep prepare a.jsonl --output a --skip-bad-records");
  EXPECT_TRUE(contains(as_text.err, "skipped 1 bad record; the first is a.jsonl:2"));
  EXPECT_TRUE(contains(as_text.err, "--text-key none"));
  EXPECT_TRUE(contains(succeed("lockstep prepare a.jsonl --output a --skip-bad-records --text-key none").out,
                       "1 example, 4 tokens, 2 of them in responses"));
  expect_refusal("lockstep prepare text.txt --output a --skip-bad-records", "only to JSONL");
}

TEST_F(ProgramTest, ASignalToPrepareLeavesOnlyTheOldDataset) {
  succeed("lockstep prepare text.txt --output sets/a && cp sets/a.bin before.bin && mkfifo pipe");
  for (const auto& [name, status] : {std::pair("INT", "130\n"), {"TERM", "143\n"}}) {
    // The pipe stays open and silent, so the program is waiting on it when the signal comes.
    const Outcome outcome = succeed(std::string("exec 3<>pipe; lockstep prepare text.txt pipe --output sets/a & "
                                                "await eval 'ls sets | grep -q partial'; kill -") +
                                    name + " $!; wait $!; echo $?");
    EXPECT_EQ(outcome.out, status);
    EXPECT_EQ(succeed("cmp sets/a.bin before.bin && ls sets").out, "a.bin\na.idx\na.tokenizer.json\n");
  }
}

}  // namespace
}  // namespace lockstep::test
