// JSON arrays, Parquet and Arrow. tests/oracle/make_table_fixtures.py wrote the tables.
#include <array>
#include <random>

#include "core/error.h"
#include "tests/data/text_test.h"

namespace lockstep::test {
namespace {

class Tables : public testing::Test {
 protected:
  void SetUp() override {
    if (!LOCKSTEP_HAS_ARROW) GTEST_SKIP() << "built without Apache Arrow";
  }

  static std::string bytes_of(const std::string& table) { return read_bytes(fixture_path("tables/" + table)); }
  std::string text_of(const std::string& path) const { return marked(*open_corpus(path, {"", "text"}, tokenizer)); }

  static constexpr std::array kNames = {"chats.parquet", "stream.arrow", "file.arrow"};
  const std::shared_ptr<const Tokenizer> tokenizer = with_tools();
  const std::string expected = text_of(fixture_path("tables/chats.jsonl"));
  TemporaryFolder folder;
};

TEST_F(Tables, GiveTheExamplesOfTheirJsonlUnderAnyName) {
  ASSERT_TRUE(contains(expected, R"(«<tool_call>{"name": "add", "arguments": {"terms": [1, 2], "scale": 0.5}}<)"));
  for (const std::string name : kNames) {
    EXPECT_EQ(text_of(fixture_path("tables/" + name)), expected) << name;
    EXPECT_EQ(text_of(folder.write("misnamed.jsonl", bytes_of(name))), expected) << name;
  }
}

TEST_F(Tables, AreFoundInAFolderOrByAPattern) {
  std::filesystem::create_directories(folder.path("saved"));
  folder.write("saved/data-00000-of-00002.arrow", bytes_of("stream.arrow"));
  folder.write("saved/data-00001-of-00002.arrow", bytes_of("stream.arrow"));
  folder.write(
      "saved/state.json",
      R"({"_data_files": [{"filename": "data-00000-of-00002.arrow"}, {"filename": "data-00001-of-00002.arrow"}]})");
  folder.write("saved/cache-1.arrow", bytes_of("stream.arrow"));
  folder.write("saved/dataset_info.json", R"({"features": {}})");
  EXPECT_EQ(text_of(folder.path("saved")), expected + expected);
  EXPECT_EQ(text_of(folder.path("saved/*.arrow")), expected + expected);
  folder.write("dataset_dict.json", R"({"splits": ["saved", "holdout"]})");
  EXPECT_TRUE(is_refused([&] { text_of(folder.path()); }, "holds several splits"));
  EXPECT_TRUE(is_refused([&] { text_of(folder.write("a.CSV", "text\na\n")); }, "is a table in CSV"));
  EXPECT_EQ(text_of(folder.path("s*/data-*1-of*")), expected);
  EXPECT_TRUE(is_refused([&] { text_of(folder.path("*.parquet")); }, "*.parquet"));
}

TEST_F(Tables, OneThatIsCutOffAnywhereIsRefused) {
  for (const std::string name : kNames) {
    const std::string bytes = bytes_of(name);
    for (size_t size = 0; size < bytes.size(); size += 8) {
      EXPECT_TRUE(is_refused([&] { text_of(folder.write(name, bytes.substr(0, size))); },
                             name.ends_with("arrow") ? "Arrow file" : "Parquet file"))
          << size;
    }
  }
  EXPECT_TRUE(is_refused([&] { text_of(folder.write("a.parquet", "version https://git-lfs.github.com/spec/v1\n")); },
                         "`git lfs pull`"));
}

TEST_F(Tables, DamageIsRefusedOrHarmlessButNeverACrash) {
  std::mt19937 random(1);
  for (const std::string name : kNames) {
    int refusals = 0;
    for (int trial = 0; trial < 150; ++trial) {
      std::string bytes = bytes_of(name);
      bytes[random() % bytes.size()] ^= static_cast<char>(1 + random() % 127);
      try {
        text_of(folder.write(name, bytes));
      } catch (const InputError& error) {
        ++refusals;
        EXPECT_TRUE(contains(error.what(), name));
      }
    }
    EXPECT_GT(refusals, 30) << name;
  }
}

TEST_F(Tables, ABadRecordIsNamedByItsRow) {
  const auto read = [] { open_corpus(fixture_path("tables/chats.parquet"), {"", "text"}, family("qwen3")); };
  EXPECT_TRUE(is_refused(read, "chats.parquet, Parquet row 2: the chat template leaves out the tool calls"));
}

TEST(JsonArray, HasARecordInEachItem) {
  const TemporaryFolder folder;
  const auto read = [&](const std::string& text) {
    return documents_of(*open_corpus(folder.write("a.json", text), {"", "text"}));
  };
  const Documents expected = {{']', ',', '"', 256}, {'\\', 256}};
  EXPECT_EQ(read("\r\n [\n {\n \"text\": \"],\\\"\", \"b\": [1, {}]},{\"text\": \"\\\\\"}\n]\n"), expected);
  EXPECT_EQ(read("[" + repeated(R"({"text": "abc"}, )", 30000) + R"({"text": "d"}])").size(), 30001);
  EXPECT_TRUE(is_refused([&] { read(R"([{"text": "a"}, {"text": 1}])"); }, "a.json, JSON item 2"));
  EXPECT_TRUE(is_refused([&] { read(R"([{"text": "a"}, {"text": "b"})"); }, "cut off in item 2"));
  EXPECT_TRUE(is_refused([&] { read(R"([{"text": "a"},])"); }, "a comma too many"));
  EXPECT_TRUE(is_refused([&] { read(R"([{"text": "a"}] [])"); }, "more follows the end"));
}

}  // namespace
}  // namespace lockstep::test
