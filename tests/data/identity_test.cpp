// Any change to a dataset's files is noticed, between jobs and under one.
#include <fmt/core.h>

#include <fstream>
#include <random>

#include "core/io/checksum.h"
#include "data/dataset/indexed_writer.h"
#include "data/dataset/output_claim.h"
#include "data/example_sampler.h"
#include "tests/data/text_test.h"
#include "tests/support/environment.h"

namespace lockstep::test {
namespace {

class DatasetFiles : public testing::Test {
 protected:
  /// Prepares the records, and opens the dataset as a job does.
  std::unique_ptr<Corpus> prepare(const std::string& lines) const {
    const auto bytes = make_tokenizer("bytes");
    IndexedWriter writer(prefix, bytes->vocab_size());
    const std::array<std::filesystem::path, 1> files = {folder.write("a.jsonl", lines)};
    const DocumentCounts counts = tokenize_files(files, {"", "text"}, *bytes, 1, writer, [](const ReadProgress&) {});
    writer.commit(bytes.get(), counts.kind);
    std::unique_ptr<Corpus> corpus = open_corpus(prefix, {});
    corpus->checksum([] {});
    return corpus;
  }

  void overwrite(const std::string& suffix, int64_t place, const std::string& bytes) const {
    std::fstream(prefix + suffix, std::ios::in | std::ios::out).seekp(place) << bytes;
  }

  TemporaryFolder folder;
  ScopedEnvironment home{ScopedEnvironment::Variables{{"XDG_CACHE_HOME", folder.path("cache")}}};
  std::string prefix = folder.path("set");
  std::string texts = repeated("{\"text\": \"some words\"}\n", 500);
  std::string examples =
      repeated("{\"prompt\": \"\", \"completion\": \"a\"}\n{\"prompt\": \"bc\", \"completion\": \"d\"}\n", 250);
};

TEST_F(DatasetFiles, TheChecksumIsThatOfBothFilesEvenForTheTextTheyCameFrom) {
  for (const std::string& lines : {texts, examples}) {
    const std::string prepared = prepare(lines)->checksum([] {});
    EXPECT_EQ(prepared, Checksum::of(read_bytes(prefix + ".bin")) + Checksum::of(read_bytes(prefix + ".idx")));
    EXPECT_EQ(open_records(lines, nullptr)->checksum([] {}), prepared);
  }
}

TEST_F(DatasetFiles, ALargeOneIsReadOnceEvenIfTheHomeFolderIsNew) {
  constexpr int32_t kTokens = 40'000'000;
  const auto header = indexed_format::header_for(indexed_format::IdType::uint16, 1, 1);
  const auto raw = [](const auto& value) { return std::string(reinterpret_cast<const char*>(&value), sizeof(value)); };
  folder.write("set.idx", raw(header) + raw(kTokens) + raw(std::array<int64_t, 3>{0, 0, 1}));
  std::filesystem::resize_file(folder.write("set.bin", ""), int64_t{2} * kTokens);
  int64_t blocks = 0;
  const auto checksum = [&] {
    std::filesystem::remove_all(folder.path("cache"));
    blocks = 0;
    return open_corpus(prefix, {})->checksum([&] { ++blocks; });
  };
  const std::string first = checksum();
  EXPECT_GT(blocks, 70);
  EXPECT_EQ(checksum(), first);
  EXPECT_EQ(blocks, 1);  // of the small index
  overwrite(".bin", 200'000, "x");
  EXPECT_NE(checksum(), first);
}

TEST_F(DatasetFiles, AWriteInPlaceIsRefusedAndATruncationIsNoBusError) {
  for (const std::string suffix : {".bin", ".idx"}) {
    for (const bool truncates : {false, true}) {
      const std::unique_ptr<Corpus> corpus = prepare(texts);
      const auto modified = std::filesystem::last_write_time(prefix + suffix);
      truncates ? std::filesystem::resize_file(prefix + suffix, 0) : overwrite(suffix, 100, "x");
      std::filesystem::last_write_time(prefix + suffix, modified);
      const auto read_checked = [&] {
        documents_of(*corpus);
        corpus->require_unwritten();
      };
      EXPECT_TRUE(is_refused(read_checked, "set" + suffix));
      EXPECT_TRUE(is_refused([&] { corpus->confirm_contents([] {}); }, "set" + suffix + " was overwritten"));
    }
  }
}

TEST_F(DatasetFiles, ATouchOrANewDatasetUnderTheNameChangesNothing) {
  const std::unique_ptr<Corpus> corpus = prepare(texts);
  const Documents before = documents_of(*corpus);
  EXPECT_FALSE(corpus->confirm_contents([] {}));
  std::filesystem::last_write_time(prefix + ".bin", std::filesystem::file_time_type::clock::now());
  EXPECT_TRUE(corpus->confirm_contents([] {}));
  prepare(examples);
  corpus->confirm_contents([] {});
  corpus->require_unwritten();
  EXPECT_EQ(documents_of(*corpus), before);
}

TEST_F(DatasetFiles, NoIndexThatIsWrittenUnderASamplerMakesItCrashOrHang) {
  const std::unique_ptr<Corpus> corpus = prepare(examples);
  Sampler of_text({corpus.get(), {0, corpus->tokens()}}, 8, 257, {});
  ExampleSampler of_examples({corpus.get(), {0, corpus->tokens()}}, 8, 257, {}, {});
  const std::string index = read_bytes(prefix + ".idx");
  std::mt19937 random(1);
  int refusals = 0;
  for (int round = 0; round < 100; ++round) {
    const size_t place = round == 0 ? 0 : random() % index.size();
    const size_t length = round == 0 ? index.size() : random() % (index.size() - place);
    overwrite(".idx", 0, std::string(index).replace(place, length, length, static_cast<char>(round % 3)));
    for (SampleSource* source : std::array<SampleSource*, 2>{&of_text, &of_examples}) {
      Batch batch;
      batch.seq_length = 8;
      refusals += is_refused([&] { source->append_to(batch, round, {}); }, "set") ? 1 : 0;
    }
  }
  EXPECT_GT(refusals, 10);
}

TEST_F(DatasetFiles, ABusErrorInAnotherMappingStillEndsTheProcess) {
  const std::unique_ptr<Corpus> corpus = prepare(texts);
  const MappedFile other(folder.write("other", "abc"));
  std::filesystem::resize_file(folder.path("other"), 0);
  EXPECT_DEATH(fmt::print("{}", static_cast<int>(other.bytes()[0])), "");
}

TEST_F(DatasetFiles, AnIndexWithSequenceModesOpens) {
  const Documents expected = documents_of(*prepare(texts));
  const std::string index = read_bytes(prefix + ".idx");
  folder.write("set.idx", index + std::string(500, '\1'));
  EXPECT_EQ(documents_of(*open_corpus(prefix, {})), expected);
  folder.write("set.idx", index + std::string(499, '\1'));
  EXPECT_TRUE(is_refused([&] { open_corpus(prefix, {}); }, "truncated or damaged"));
}

TEST_F(DatasetFiles, NoFileOfAnotherProgramMayBeReplaced) {
  for (const std::string& path : indexed_format::all_paths(prefix)) {
    std::ofstream(path) << R"({"version": "1.0"})";
    EXPECT_TRUE(is_refused([&] { check_replaceable(prefix); }, "would replace " + path));
    std::filesystem::remove(path);
  }
  EXPECT_FALSE(check_replaceable(prefix).has_value());
  EXPECT_TRUE(is_refused([&] { check_replaceable(fixture_path("megatron_uint16")); }, "megatron_uint16.bin"));
  EXPECT_EQ(check_replaceable(fixture_path("format1-dataset/set")).value_or(DatasetSize()).tokens, 5);
}

}  // namespace
}  // namespace lockstep::test
