// How a pass reads the notes that workspace.h lists. `at(note, column, j)` gives that of the query
// to which the j-th accumulator of one of the lane's columns belongs.
#pragma once

#include "hipkiln/attention_backward/workspace.h"

namespace hipkiln::attention::backward {

// In a key pass, each step has other queries.
template <class Pass>
class WalkedNotes {
  using Tile = NoteTile<Pass>;

 public:
  HIPKILN_INLINE WalkedNotes(const Args& args, const Work<Pass>& work)
      : records_(args, work.sequence.index) {}

  HIPKILN_INLINE void load(Step step) {
    HIPKILN_UNROLL
    for (int note = 0; note < Tile::kNotes; ++note) load(step, note);
  }

  HIPKILN_INLINE void load(Step step, int note) {
    const Tile* const tile = records_.notes(records_.tile(step.head, step.first));
    HIPKILN_UNROLL
    for (int i = 0; i < Tile::kQuads; ++i) {
      quads_[note][i] = load_global<Floats<4>>(tile->quad(note, i));
    }
  }

  HIPKILN_INLINE float at(int note, int, int j) const { return quads_[note][j / 4][j % 4]; }

 private:
  QueryRecords<Pass> records_;
  Floats<4> quads_[Tile::kNotes][Tile::kQuads];
};

// The same, where a loader brings them along with the queries.
template <class Pass>
struct NotesInLds {
  const NoteTile<Pass>* tile;

  HIPKILN_INLINE NotesInLds(const Args&, const Work<Pass>&) {}

  HIPKILN_INLINE float at(int note, int, int j) const {
    return load_lds<Floats<4>>(tile->quad(note, j / 4))[j % 4];
  }
};

// In a query pass they never change. Rows past the end take those of the last query.
template <class Pass>
class OwnNotes {
  using Tile = NoteTile<Pass>;
  using T = Tiles<First<Pass>>;

 public:
  HIPKILN_INLINE OwnNotes(const Args& args, const Work<Pass>& work) {
    const QueryRecords<Pass> records(args, work.sequence.index);
    HIPKILN_UNROLL
    for (int column = 0; column < T::kColumns; ++column) {
      const u32 position = least(work.own.begin + T::row(column), work.own.end - 1);
      const Tile* const tile = records.notes(records.tile(work.head, position));
      HIPKILN_UNROLL
      for (int note = 0; note < Tile::kNotes; ++note) {
        const u32 place = Tile::place(position % Tile::kRows);
        words_[note][column] = load_global<float>(&tile->words[note][place]);
      }
    }
  }

  HIPKILN_INLINE void load(Step) {}
  HIPKILN_INLINE float at(int note, int column, int) const { return words_[note][column]; }

 private:
  float words_[Tile::kNotes][T::kColumns];
};

template <class Pass>
using Notes = Either<Pass::kOwnsKeys, WalkedNotes<Pass>, OwnNotes<Pass>>;

}  // namespace hipkiln::attention::backward
