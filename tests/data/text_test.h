// What the tests of tokenizers and corpora share.
#pragma once

#include "data/corpus.h"
#include "tests/support/files.h"

namespace lockstep::test {

/// One of those that tests/oracle/make_tokenizer_fixtures.py trains.
inline std::shared_ptr<const Tokenizer> family(const std::string& name) {
  return make_tokenizer(fixture_path("tokenizers/" + name));
}

using Documents = std::vector<std::vector<int64_t>>;

inline Documents documents_of(const Corpus& corpus) {
  Documents documents;
  for (int64_t i = 0; i < corpus.documents(); ++i) {
    corpus.read(corpus.start_of(i), documents.emplace_back(corpus.start_of(i + 1) - corpus.start_of(i)));
  }
  return documents;
}

inline std::string repeated(const std::string& text, int count) {
  std::string whole;
  for (int i = 0; i < count; ++i) whole += text;
  return whole;
}

}  // namespace lockstep::test
