#include <fstream>
#include <nlohmann/json.hpp>

#include "data/dataset/indexed_writer.h"
#include "data/dataset/open_corpus.h"
#include "data/order_cache.h"
#include "data/sampler.h"
#include "tests/data/text_test.h"

namespace lockstep::test {
namespace {

template <class T>
std::string bytes_of(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

TEST(IndexedDataset, ReadsWhatMegatronWroteAndWritesTheSameBytes) {
  const TemporaryFolder folder;
  const nlohmann::json datasets = nlohmann::json::parse(read_bytes(fixture_path("megatron.json")));
  for (const auto& [name, vocabulary, empty] : {std::tuple("uint16", 65536, 3), {"int32", 2147483647, 0}}) {
    const std::string theirs = fixture_path(std::string("megatron_") + name);
    IndexedWriter writer(folder.path(name), vocabulary);
    Documents expected;
    for (const nlohmann::json& sequences : datasets[name]) {
      expected.emplace_back();
      for (const nlohmann::json& sequence : sequences) {
        const auto ids = sequence.get<std::vector<int32_t>>();
        expected.back().insert(expected.back().end(), ids.begin(), ids.end());
        writer.append(ids);
        writer.end_sequence();
      }
      writer.end_document();
    }
    writer.commit(nullptr);
    for (const std::string suffix : {".bin", ".idx"}) {
      EXPECT_EQ(read_bytes(folder.path(name + suffix)), read_bytes(theirs + suffix));
      EXPECT_EQ(documents_of(*open_corpus(theirs + suffix, {})), expected);
    }
    EXPECT_EQ(open_corpus(theirs, {})->empty_documents(), empty);
  }
}

TEST(IndexedDataset, EveryTruncationAndEveryDamagedByteIsRefusedOrHarmless) {
  const TemporaryFolder folder;
  const std::string index = read_bytes(fixture_path("megatron_int32.idx"));
  const std::string ids = read_bytes(fixture_path("megatron_int32.bin"));
  const auto open = [&](const std::string& index_bytes, const std::string& id_bytes) {
    folder.write("set.idx", index_bytes);
    folder.write("set.bin", id_bytes);
    documents_of(*open_corpus(folder.path("set"), {}));
  };
  for (size_t size = 0; size < index.size(); ++size) {
    EXPECT_TRUE(is_refused([&] { open(index.substr(0, size), ids); }, "set.idx is truncated"));
    std::string damaged = index;
    damaged[size] = static_cast<char>(damaged[size] ^ 0x90);
    EXPECT_TRUE(is_refused([&] { open(damaged, ids); }, "set.")) << "byte " << size;
  }
  EXPECT_TRUE(is_refused([&] { open(index, ids.substr(1)); }, "set.bin is truncated: it has 23 bytes"));
  EXPECT_TRUE(is_refused([&] { open(index, ids + "more"); }, "set.bin belongs to another index"));
  std::filesystem::remove(folder.path("set.idx"));
  EXPECT_TRUE(is_refused([&] { open_corpus(folder.path("set"), {}); }, "its index"));
  EXPECT_TRUE(is_refused([&] { open_corpus(folder.path("none"), {}); }, "there is no file"));
}

TEST(IndexedDataset, ALargeIndexIsCheckedWhereItIsUsed) {
  constexpr int64_t kDocuments = kEntriesReadAtOnce + 100;
  constexpr int64_t kDamaged = kDocuments - 50;
  const auto raw = [](const auto& values) {
    return std::string(reinterpret_cast<const char*>(values.data()), std::span(values).size_bytes());
  };
  std::vector<int64_t> offsets(kDocuments);
  std::vector<int64_t> boundaries(kDocuments + 1, kDocuments);
  for (int64_t i = 0; i < kDocuments; ++i) offsets[i] = 2 * (boundaries[i] = i);
  offsets[kDamaged] = int64_t{1} << 40;
  boundaries[kDamaged - 20] += 5;
  const TemporaryFolder folder;
  folder.write("set.idx", read_bytes(fixture_path("megatron_uint16.idx")).substr(0, 18) +
                              bytes_of<int64_t>({kDocuments, kDocuments + 1}) +
                              raw(std::vector<int32_t>(kDocuments, 1)) + raw(offsets) + raw(boundaries));
  folder.write("set.bin", std::string(2 * kDocuments, '\0'));

  const std::unique_ptr<Corpus> corpus = open_corpus(folder.path("set"), {});
  EXPECT_EQ(corpus->start_of(kDamaged - 1), kDamaged - 1);
  EXPECT_TRUE(is_refused([&] { corpus->start_of(kDamaged); }, "set.idx is damaged: sequence 1048626"));
  EXPECT_TRUE(is_refused([&] { corpus->start_of(kDamaged + 1); }, "set.idx is damaged"));
  for (const int64_t document : {kDamaged - 20, kDamaged - 19})
    EXPECT_TRUE(is_refused([&] { corpus->start_of(document); }, "document 1048606 ends before it starts"));
  EXPECT_TRUE(is_refused([&] { corpus->empty_documents(); }, "set.idx is damaged"));

  // What is remembered of an index is forgotten when it is written to, even if its time of modification is put back.
  int64_t passes = 0;
  const auto recall = [&] {
    return open_corpus(folder.path("set"), {})->remembered("key", [&] { return std::vector{++passes}; }).at(0);
  };
  EXPECT_EQ(recall(), 1);
  EXPECT_EQ(recall(), 1);
  const auto modified = std::filesystem::last_write_time(folder.path("set.idx"));
  folder.write("set.idx", read_bytes(folder.path("set.idx")));
  std::filesystem::last_write_time(folder.path("set.idx"), modified);
  EXPECT_EQ(recall(), 2);
}

TEST(OrderCache, RecallsOnlyWhatIsWholeAndNeedsNoFolder) {
  const TemporaryFolder folder;
  int64_t passes = 0;
  const auto values_of = [&](const std::string& key, const std::string& place = "orders") {
    return load_or_compute(folder.path(place), key, [&] { return std::vector<int64_t>{-7, ++passes}; });
  };
  const auto files = [&] { return std::filesystem::directory_iterator(folder.path("orders")); };
  EXPECT_EQ(values_of("a"), (std::vector<int64_t>{-7, 1}));
  EXPECT_EQ(values_of("a"), (std::vector<int64_t>{-7, 1}));
  std::filesystem::resize_file(files()->path(), 24);
  EXPECT_EQ(values_of("a")[1], 2);
  EXPECT_EQ(values_of("a")[1], 2);
  EXPECT_EQ(values_of("b")[1], 3);
  EXPECT_EQ(values_of("a", "missing/orders")[1], 4);
  for (int key = 0; key < 20; ++key) values_of(std::to_string(key));
  EXPECT_EQ(std::ranges::distance(files()), 16);
}

TEST(IndexedDataset, ReachesPastTwoToThe32Tokens) {
  const TemporaryFolder folder;
  constexpr int64_t kLength = 2'000'000'000;
  folder.write("big.idx", read_bytes(fixture_path("megatron_uint16.idx")).substr(0, 18) + bytes_of<int64_t>({4, 3}) +
                              bytes_of<int32_t>({kLength, kLength, kLength, 3}) +
                              bytes_of<int64_t>({0, 2 * kLength, 4 * kLength, 6 * kLength, 0, 3, 4}));
  std::ofstream(folder.path("big.bin"), std::ios::binary).seekp(6 * kLength)
      << bytes_of<uint16_t>({7, 8, 9});  // sparse

  const std::unique_ptr<Corpus> corpus = open_corpus(folder.path("big"), {});
  ASSERT_EQ(corpus->tokens(), 3 * kLength + 3);
  std::vector<int32_t> sample(3);
  Sampler({corpus.get(), {3 * kLength, corpus->tokens()}}, 2, 10, {}).read(0, sample);
  EXPECT_EQ(sample, (std::vector{7, 8, 9}));
}

TEST(Corpus, ATokenOutsideTheVocabularyNamesItsDocument) {
  const std::unique_ptr<Corpus> corpus = open_corpus(fixture_path("megatron_uint16"), {});
  check_vocabulary(*corpus, {0, corpus->tokens()}, 65536, kMiB);
  EXPECT_TRUE(is_refused([&] { check_vocabulary(*corpus, {0, corpus->tokens()}, 65535, kMiB); },
                         "document 1 has the token 65535 at position 2"));
  EXPECT_TRUE(is_refused([&] { check_vocabulary(*corpus, {3, corpus->tokens()}, 139, kMiB); },
                         "document 4 has the token 139 at position 39"));
}

TEST(TextCorpus, SplitsAtTheSeparatorAndSkipsEmptyDocuments) {
  const TemporaryFolder folder;
  const std::string path = folder.write("text", "\n%\nab\r\n%\r\n\n%\nc\n%\n");
  const std::unique_ptr<Corpus> split = open_corpus(path, {unescape_separator("\\r\\n%\r\n")});
  EXPECT_EQ(documents_of(*split), (Documents{{'a', 'b', 256}, {'c', 256}}));
  EXPECT_EQ(split->empty_documents(), 2);
  EXPECT_EQ(open_corpus(path, {})->documents(), 1);
  EXPECT_NE(fingerprint(*split), fingerprint(*open_corpus(path, {})));

  // The reader's first block ends 8 bytes past 1 MiB.
  const std::unique_ptr<Corpus> long_one =
      open_corpus(folder.write("long", std::string(kMiB + 6, 'x') + "<end>y"), {"<end>"});
  EXPECT_EQ(std::pair(long_one->start_of(1), long_one->tokens()), std::pair(kMiB + 7, kMiB + 9));
}

TEST(TextCorpus, ReadsJsonlAndNamesABadLine) {
  const TemporaryFolder folder;
  const auto open = [&](const std::string& text) { return open_corpus(folder.write("a.jsonl", text), {"", "t"}); };
  EXPECT_EQ(documents_of(*open("{\"t\": \"a\\n\"}\r\n\n{\"t\": \"\"}\n {\"t\": \"\\u00e9\"}")),
            (Documents{{'a', '\n', 256}, {0xC3, 0xA9, 256}}));
  EXPECT_TRUE(is_refused([&] { open("\n{\"t\": \"a\""); }, "a.jsonl:2: not a JSON object"));
  EXPECT_TRUE(is_refused([&] { open("{\"body\": \"a\"}"); }, "a.jsonl:1: the record has no field 't', only: body"));
  EXPECT_TRUE(is_refused([&] { open("{\"t\": 5}"); }, "is number, not a string"));

  const std::vector<std::pair<std::string, std::string>> causes = {
      {R"({"t": NaN})", "no NaN"},        {R"({"t": "a", })", "no comma"},
      {"// note", "no comments"},         {"```json", "Markdown"},
      {"{'t': 'a'}", "double quotes"},    {R"({"t": "a"}{})", "more follows"},
      {"{\"t\": \"\t\"}", "not escaped"}, {R"({"t": "\ud800"})", "surrogate pair"}};
  for (const auto& cause : causes) EXPECT_TRUE(is_refused([&] { open(cause.first); }, cause.second));
}

}  // namespace
}  // namespace lockstep::test
