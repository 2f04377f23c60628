// `embedding_bag`.
#include "launch.muh"

enum Pooling : Long { kSum, kMean, kMax };

// An item is one feature of one bag.
template <class T>
struct Bags : Items {
  Pooling pooling;
  Long padding;
  Check check;
  Array<T> out, table, weights;
  Array<Long> rows, starts, owners, sizes, winners;

  DEVICE void operator()(Long bag) const {
    const Long feature = peel(bag, greater(out.size[1], 1LL)), count = rows.size[0];
    const Long begin = starts(bag), end = bag + 1 < starts.size[0] ? starts(bag + 1) : count;
    Long size = 0, winner = -1;
    T total = 0;
    if (begin < 0 || end < begin || end > count || (bag == 0 && begin != 0)) check.fail(count);
    for (Long at = greater(begin, 0LL); at < lesser(end, count); ++at) {
      const Long row = rows(at);
      if (feature == 0) owners.store(at, bag);
      if (row < 0 || row >= table.size[0]) {
        check.fail(table.size[0]);
      } else if (row != padding) {
        const T value = feature < out.size[1] ? table(row, feature) : 0;
        if (pooling != kMax) total += weights.data ? weights(at) * value : value;
        if (pooling == kMax && (size == 0 || value > total)) total = value, winner = row;
        ++size;
      }
    }
    if (feature == 0) sizes.store(bag, size);
    if (feature >= out.size[1]) return;
    out.store(out.offset(bag, feature), pooling == kMean && size ? total / size : total);
    if (pooling == kMax) winners.store(winners.offset(bag, feature), winner);
  }
};
EXPORT(bags, Bags, FLOATS)
