#include <fmt/core.h>

#include "data/dataset/indexed_writer.h"
#include "data/dataset/open_corpus.h"
#include "data/ingest/input_files.h"
#include "tests/data/text_test.h"

namespace lockstep::test {
namespace {

namespace fs = std::filesystem;

class Dataset : public testing::Test {
 protected:
  /// As `lockstep prepare` does it.
  std::unique_ptr<Corpus> prepare(const std::vector<fs::path>& files, const DocumentFormat& format,
                                  const Tokenizer& tokenizer, int threads = 2) {
    IndexedWriter writer(prefix, tokenizer.vocab_size());
    counts = tokenize_files(files, format, tokenizer, threads, writer, [](const ReadProgress& /*progress*/) {});
    writer.commit(&tokenizer, counts.kind);
    return open_corpus(prefix, {});
  }

  TemporaryFolder folder;
  std::string prefix = folder.path("set");
  DocumentCounts counts;
};

std::vector<std::uint8_t> flags_of(const Corpus& corpus, Range tokens) {
  std::vector<std::uint8_t> flags(tokens.size(), 9);
  corpus.read_response_flags(tokens.begin, flags);
  return flags;
}

TEST_F(Dataset, IsTheSameOnAnyNumberOfThreads) {
  const auto tokenizer = family("llama2");
  std::vector<std::string> texts = {repeated("漢字、the 12 cats.\n", 30000), "short"};
  std::string lines;
  for (int i = 0; i < 20000; ++i) {
    texts.push_back(fmt::format("record {}{}", i, i == 7 ? repeated(" long", 60000) : ""));
    lines += fmt::format("{{\"text\": \"{}\"}}\n", texts.back());
  }
  Documents expected;
  for (const std::string& text : texts) {
    const std::vector<int32_t> ids = tokenizer->encode_start(text);
    expected.emplace_back(ids.begin(), ids.end()).push_back(tokenizer->eod_token());
  }
  const std::vector<fs::path> files = {folder.write("a.txt", texts[0] + "%%" + texts[1]),
                                       folder.write("b.jsonl", lines)};
  for (const int threads : {1, 5})
    EXPECT_TRUE(documents_of(*prepare(files, {"%", "text"}, *tokenizer, threads)) == expected);
  EXPECT_EQ(counts.empty_documents, 1);
}

TEST_F(Dataset, TheFirstFaultIsNamedAndTheRestAreCounted) {
  const auto bytes = make_tokenizer("bytes");
  const std::string good = repeated("{\"text\": \"a\", \"id\": 123456789012345678901234567890}\n", 4000);
  const std::string path =
      folder.write("a.jsonl", good + "{\"text\": \"\xE9\"}\n" + good + "{\"text\": \"\\ud800\"}\n5");
  const std::string binary = folder.write("b.jsonl", std::string(1, '\0'));
  for (const int threads : {1, 5}) {
    EXPECT_TRUE(is_refused([&] { prepare({path, binary}, {"", "text"}, *bytes, threads); },
                           "a.jsonl:4001: byte 11 is not UTF-8"));
  }
  EXPECT_TRUE(list_input_files(std::array{folder.path()}).passed_over.empty());  // nothing is left behind
  EXPECT_EQ(prepare({path}, {"", "text", true}, *bytes)->documents(), 8000);
  EXPECT_EQ(counts.bad_records, 3);
  EXPECT_TRUE(contains(counts.first_bad_record, "a.jsonl:4001"));

  const auto skipping = [&](const std::string& text) { open_corpus(folder.write("c.json", text), {"", "text", true}); };
  EXPECT_TRUE(is_refused([&] { skipping("[\n{\"text\": \"a\"},\n{\"text\": \"b\"}\n"); }, "JSON array is cut off"));
  EXPECT_TRUE(is_refused([&] { skipping("{\n\"text\": \"a\"\n}"); }, "none of the records can be used"));
}

TEST_F(Dataset, TextThatIsNotUtf8IsOnlyForBytes) {
  for (const std::string ending : {"caf\xE9\nmore", "caf\xC3"}) {
    const std::string path = folder.write("a.txt", repeated("é漢\n", 30000) + ending);
    EXPECT_TRUE(is_refused([&] { open_corpus(path, {}, family("qwen2")); }, "a.txt:30001: this is not UTF-8"));
    EXPECT_EQ(open_corpus(path, {})->tokens(), fs::file_size(path) + 1);
  }
}

TEST_F(Dataset, KeepsTheResponseFlagsAndTheFingerprintCoversThem) {
  const auto bytes = make_tokenizer("bytes");
  const std::string rest = "\n{\"prompt\": \"\", \"completion\": \"d\"}\n{\"prompt\": \"e\", \"completion\": \"\"}";
  const std::string path = folder.write("a.jsonl", R"({"prompt": "ab", "completion": "c"})" + rest);
  const std::vector<std::uint8_t> all = {0, 0, 1, 1, 1, 1, 0, 1};
  const std::unique_ptr<Corpus> direct = open_corpus(path, {"", "text"});
  const std::unique_ptr<Corpus> prepared = prepare({path}, {"", "text"}, *bytes);
  ASSERT_TRUE(direct->has_responses() && prepared->has_responses());
  EXPECT_EQ(counts.response_tokens, 5);
  for (int64_t begin = 0; begin <= 8; ++begin) {
    for (int64_t end = begin; end <= 8; ++end) {
      const std::vector part(all.begin() + begin, all.begin() + end);
      EXPECT_EQ(flags_of(*direct, {begin, end}), part);
      EXPECT_EQ(flags_of(*prepared, {begin, end}), part);
    }
  }
  EXPECT_EQ(fingerprint(*direct), fingerprint(*prepared));
  const auto moved =
      open_corpus(folder.write("b.jsonl", R"({"prompt": "a", "completion": "bc"})" + rest), {"", "text"});
  EXPECT_EQ(documents_of(*moved), documents_of(*direct));
  EXPECT_NE(fingerprint(*moved), fingerprint(*direct));
}

TEST_F(Dataset, CarriesItsTokenizerAndParsesItOnlyWhenNeeded) {
  const auto original = make_tokenizer("a/folder/that/is/gone", family("llama3")->files());
  const std::string text = folder.write("a.txt", "the cat");
  const auto recorded = prepare({text}, {}, *original)->tokenizer();
  const std::string files = read_bytes(prefix + ".tokenizer.files");
  fs::remove(prefix + ".tokenizer.files");
  EXPECT_TRUE(is_refused([&] { open_corpus(prefix, {}); }, "set.tokenizer.files: No such file"));
  EXPECT_EQ(recorded->files(), original->files());
  EXPECT_EQ(recorded->encode_start("the"), original->encode_start("the"));

  folder.write("set.tokenizer.files", files.substr(1));
  const auto damaged = open_corpus(prefix, {})->tokenizer();
  EXPECT_EQ(std::tuple(damaged->name(), damaged->fingerprint(), damaged->vocab_size(), damaged->eod_token()),
            std::tuple(original->name(), original->fingerprint(), original->vocab_size(), original->eod_token()));
  EXPECT_TRUE(is_refused([&] { damaged->encode("a"); }, "set.tokenizer.files: it is damaged"));

  EXPECT_EQ(prepare({text}, {}, *make_tokenizer("bytes"))->tokenizer()->name(), "bytes");
  EXPECT_FALSE(fs::exists(prefix + ".tokenizer.files"));
  folder.write("set.tokenizer.json", R"({"format": 4})");
  EXPECT_TRUE(is_refused([&] { open_corpus(prefix, {}); }, "a later version"));
}

TEST_F(Dataset, OneOfFormat1OpensWithTheSameFingerprint) {
  const std::string old = fixture_path("format1-dataset/set");
  const std::unique_ptr<Corpus> corpus = open_corpus(old, {});
  EXPECT_EQ(documents_of(*corpus), (Documents{{'a', 'b', 256}, {'c', 256}}));
  EXPECT_EQ(corpus->tokenizer()->fingerprint(), "bytes");
  EXPECT_FALSE(corpus->has_responses());
  EXPECT_EQ(fingerprint(*corpus), "426f3a5ba8148e27");  // as the version that wrote it said
  prepare({folder.write("a.txt", "ab\n\nc")}, {"\n\n"}, *corpus->tokenizer());
  for (const char* suffix : {".bin", ".idx"}) EXPECT_EQ(read_bytes(prefix + suffix), read_bytes(old + suffix));
  EXPECT_EQ(fingerprint(*open_corpus(prefix, {})), fingerprint(*corpus)) << "prepared again, it is the same dataset";
}

TEST_F(Dataset, AFolderGivesItsTextFilesInOrder) {
  for (const char* name :
       {"b.txt", "a/z.JSONL.gz", "a.json.zst", "README.md", ".cache/x.txt", "set.tokenizer.json", "c/d.csv"}) {
    folder.write(name, "");
  }
  fs::create_directory_symlink(folder.path(), folder.path("loop"));
  const InputFiles found = list_input_files(std::array{folder.path("README.md"), folder.path()});
  EXPECT_EQ(found.files, (std::vector<fs::path>{folder.path("README.md"), folder.path("a.json.zst"),
                                                folder.path("a/z.JSONL.gz"), folder.path("b.txt")}));
  EXPECT_EQ(found.passed_over.size(), 3);
  EXPECT_TRUE(is_refused([&] { list_input_files(std::array{folder.path("c")}); }, "has no *.txt"));
}

}  // namespace
}  // namespace lockstep::test
