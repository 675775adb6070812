#include "jpeg/progressive.h"

#include "base/targets.h"
#include "jpeg/coded_data.h"

namespace fastload {
namespace {

constexpr int kFastBits = 9, kEndOfRun = 15;
// The most that an MCU can take, since the end of the data is checked only between MCUs.
constexpr int kMcuBytes = 64 * 5 + Scan::kSlack;

// A Huffman table. An entry is a symbol above the length of its code, or 0 for no code.
class Codes {
 public:
  void build(Bytes table) {
    const uint8_t* symbol = symbols_ = table.data + 16;
    uint16_t* out = fast_;
    int first = 0;
    for (int length = 1; length <= 16; ++length) {
      const int count = table.data[length - 1];
      offsets_[length] = symbol - symbols_ - (first >> (16 - length));
      ends_[length] = first += count << (16 - length);
      for (int i = 0; i < count && length <= kFastBits; ++i) {
        out = std::fill_n(out, 1 << (kFastBits - length), symbol[i] << 8 | length);
      }
      symbol += count;
    }
    std::fill(out, fast_ + (1 << kFastBits), 0);
  }

  FASTLOAD_INLINE unsigned find(uint64_t window) const {
    const unsigned entry = fast_[window >> (64 - kFastBits)];
    return __builtin_expect(entry, 1) ? entry : find_long(window >> 48);
  }

 private:
  unsigned find_long(int next) const {
    for (int length = kFastBits + 1; length <= 16; ++length) {
      if (next < ends_[length])
        return symbols_[offsets_[length] + (next >> (16 - length))] << 8 | length;
    }
    throw Undecodable{};
  }

  uint16_t fast_[1 << kFastBits];
  int ends_[17], offsets_[17];  // By length.
  const uint8_t* symbols_;
};

struct Bits {
  const uint8_t* data;
  size_t bit;

  // At least 57 bits.
  FASTLOAD_INLINE uint64_t peek() const {
    uint64_t word;
    std::memcpy(&word, data + bit / 8, sizeof word);
#if __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__
    word = __builtin_bswap64(word);
#endif
    return word << bit % 8;
  }
  // Up to 64.
  FASTLOAD_INLINE uint64_t take(unsigned count) {
    const unsigned first = count / 2, second = count - first;
    const uint64_t high = leading(peek(), first);
    bit += first;
    const uint64_t low = leading(peek(), second);
    bit += second;
    return high << second | low;
  }
  FASTLOAD_INLINE static uint64_t leading(uint64_t window, unsigned count) {
    return window >> 1 >> (63 - count);
  }
  // A value that begins with a zero is negative.
  FASTLOAD_INLINE static int value(uint64_t window, unsigned size) {
    return int(leading(window, size)) - (~int(int64_t(window) >> 63) & ((1 << size) - 1));
  }
};

FASTLOAD_INLINE unsigned count_ones(uint64_t x) {
  x -= x >> 1 & 0x5555555555555555;
  x = (x & 0x3333333333333333) + (x >> 2 & 0x3333333333333333);
  return ((x + (x >> 4)) & 0x0f0f0f0f0f0f0f0f) * 0x0101010101010101 >> 56;
}

// The coefficients of one scan, and the blocks that are still to end without a symbol.
struct Band {
  const Codes& codes;
  const BlockOrder& order;
  unsigned first, last, shift;
  unsigned empty_blocks = 0;

  FASTLOAD_INLINE void start_run(Bits& bits, uint64_t window, unsigned length, unsigned size) {
    empty_blocks = (1 << size) + Bits::leading(window << length, size);
    bits.bit += length + size;
  }

  FASTLOAD_INLINE uint64_t first_pass(Bits& bits, uint64_t nonzero, int16_t* block) {
    for (unsigned k = first; !empty_blocks; ++k) {
      if (k > last) return nonzero;
      const uint64_t window = bits.peek();
      const unsigned entry = codes.find(window), length = entry & 255;
      const unsigned size = entry >> 8 & 15, zeros = entry >> 12;
      if (!size && zeros != kEndOfRun) {
        start_run(bits, window, length, zeros);
        break;
      }
      if ((k += zeros) > last || size + shift > 14) throw Undecodable{};
      block[order[k]] = Bits::value(window << length, size) * (1 << shift);
      nonzero |= uint64_t{size != 0} << k;
      bits.bit += length + size;
    }
    --empty_blocks;
    return nonzero;
  }

  // A symbol counts only the zeros that it passes. Each other coefficient on the way has one bit
  // after it. Those bits are collected, and applied together if the block is wanted.
  FASTLOAD_INLINE uint64_t refine(Bits& bits, uint64_t nonzero, int16_t* block, bool is_wanted) {
    const uint64_t band = ~uint64_t{0} << first & ~uint64_t{0} >> (63 - last);
    const uint64_t before = nonzero & band;
    const int unit = 1 << shift;
    uint64_t zero = ~nonzero & band, corrections = 0;
    unsigned k = first;
    while (!empty_blocks && k <= last) {
      const uint64_t window = bits.peek();
      const unsigned entry = codes.find(window), length = entry & 255;
      const unsigned size = entry >> 8 & 15, zeros = entry >> 12;
      if (!size && zeros != kEndOfRun) {
        start_run(bits, window, length, zeros);
        break;
      }
      FASTLOAD_UNROLL for (unsigned i = 0; i < 3; ++i) zero &= zero - (zeros > i);
      for (unsigned i = 3; i < zeros; ++i) zero &= zero - 1;
      if (!zero || size > 1) throw Undecodable{};
      const unsigned place = __builtin_ctzll(zero), passed = place - k - zeros;
      block[order[place]] = Bits::value(window << length, size) * unit;
      nonzero |= uint64_t{size} << place;
      zero &= zero - 1;
      k = place + 1;
      bits.bit += length + size;
      if (__builtin_expect(passed > 40, false)) {
        corrections = corrections << passed | bits.take(passed);
        continue;
      }
      corrections = corrections << passed | Bits::leading(window << (length + size), passed);
      bits.bit += passed;
    }
    if (empty_blocks) {
      --empty_blocks;
      const unsigned rest = count_ones(before >> k);
      corrections = corrections << rest | bits.take(rest);
    }
    if (is_wanted && corrections) {
      corrections <<= 64 - count_ones(before);
      for (uint64_t left = before; corrections; left &= left - 1, corrections <<= 1) {
        int16_t& value = block[order[__builtin_ctzll(left)]];
        const int change = unit & int(int64_t(corrections) >> 63), sign = value >> 15;
        value += (change ^ sign) - sign;
      }
    }
    return nonzero;
  }
};

// Where a component's blocks lie.
struct Grid {
  Size sampling;    // Its blocks in an MCU.
  Size blocks;      // That a scan of this component alone has.
  int first;        // Its first block in an MCU.
  uint64_t* masks;  // For each of `blocks`, which coefficients are nonzero.
};

}  // namespace

class ProgressiveReader::ScanDecoder {
 public:
  ScanDecoder(ProgressiveReader& reader, const JpegHeader& header, Window mcus,
              const BlockOrder& order)
      : reader_(reader),
        mcus_(mcus),
        all_mcus_(header.mcus()),
        mcu_size_(64 * header.blocks()),
        order_(order) {
    const size_t bytes = sizeof(int16_t) * mcu_size_ * (mcus.size().area() + 1);
    coefficients =
        static_cast<int16_t*>(std::memset(reader.coefficients_.reserve(bytes), 0, bytes));
    const size_t per_block = size_t(all_mcus_.width) * mcus.y.end(),
                 mask_bytes = 8 * per_block * header.blocks();
    auto* masks =
        static_cast<uint64_t*>(std::memset(reader.masks_.reserve(mask_bytes), 0, mask_bytes));
    grids_[0] = {header.sampling, reduced(header.size, 8), 0, masks};
    for (int c = 1; c < header.components; ++c) {
      const int first = header.luma_blocks() + c - 1;
      grids_[c] = {{1, 1}, all_mcus_, first, masks + first * per_block};
    }
  }

  void decode(const ScanHeader& scan) {
    uint8_t* data = reader_.data_.reserve(scan.data.size + kMcuBytes);
    if (!unstuff(scan.data, data, reader_.intervals_)) throw Undecodable{};
    std::memset(data + reader_.intervals_.back() / 8, 0, kMcuBytes);
    Codes codes[3];
    for (int i = 0; i < scan.count; ++i) {
      if (scan.codes[i].data) codes[i].build(scan.codes[i]);
    }
    if (!scan.first) return decode_dc(scan, codes, {data, 0});
    scan.is_refinement ? decode_ac<true>(scan, codes[0], {data, 0})
                       : decode_ac<false>(scan, codes[0], {data, 0});
  }

  int16_t* coefficients;

 private:
  // Null outside the window. A sampling is 1 or 2.
  FASTLOAD_INLINE int16_t* block_at(const Grid& grid, int x, int y) const {
    const int horizontal = grid.sampling.width - 1, vertical = grid.sampling.height - 1;
    const unsigned column = (x >> horizontal) - mcus_.x.begin,
                   row = (y >> vertical) - mcus_.y.begin;
    if (column >= unsigned(mcus_.x.count) || row >= unsigned(mcus_.y.count)) return nullptr;
    const int block = grid.first + ((y & vertical) << horizontal) + (x & horizontal);
    return coefficients + (size_t{row} * mcus_.x.count + column) * mcu_size_ + 64 * block;
  }

  // Visits the scan's own MCUs, which are single blocks if it has one component.
  template <typename Restart, typename Visit>
  FASTLOAD_INLINE void for_each_mcu(const ScanHeader& scan, Bits& bits, Restart restart,
                                    Visit visit) const {
    const Grid& grid = grids_[scan.components[0]];
    const Size size = scan.count == 1 ? grid.blocks : all_mcus_;
    const int rows =
        std::min(mcus_.y.end() * (scan.count == 1 ? grid.sampling.height : 1), size.height);
    const int interval = scan.restart_interval ? scan.restart_interval : size.area();
    const std::vector<int>& starts = reader_.intervals_;
    if (starts.size() != size_t((size.area() - 1) / interval + 2)) throw Undecodable{};
    const int* start = starts.data();
    size_t end = start[1];
    for (int y = 0, left = interval; y < rows; ++y) {
      for (int x = 0; x < size.width; ++x, --left) {
        if (!left) {
          bits.bit = *++start;
          end = start[1];
          left = interval;
          restart();
        }
        visit(x, y);
        if (bits.bit > end) throw Undecodable{};
      }
    }
  }

  void decode_dc(const ScanHeader& scan, const Codes (&codes)[3], Bits bits) {
    uint16_t sums[3] = {};
    const auto decode_block = [&](int i, int16_t* block) {
      const uint64_t window = bits.peek();
      if (scan.is_refinement) {
        if (block) *block |= int(window >> 63) << scan.shift;
        return void(++bits.bit);
      }
      const unsigned entry = codes[i].find(window), length = entry & 255, size = entry >> 8;
      if (size > 11) throw Undecodable{};
      sums[i] += Bits::value(window << length, size);
      if (block) *block = int16_t(sums[i] << scan.shift);
      bits.bit += length + size;
    };
    const auto restart = [&] { std::fill_n(sums, 3, 0); };
    for_each_mcu(scan, bits, restart, [&](int x, int y) {
      for (int i = 0; i < scan.count; ++i) {
        const Grid& grid = grids_[scan.components[i]];
        const Size each = scan.count == 1 ? Size{1, 1} : grid.sampling;
        int16_t* first = block_at(grid, x * each.width, y * each.height);
        for (int b = 0; b < each.area(); ++b) decode_block(i, first ? first + 64 * b : nullptr);
      }
    });
  }

  template <bool kRefines>
  void decode_ac(const ScanHeader& scan, const Codes& codes, Bits bits) {
    const Grid grid = grids_[scan.components[0]];
    Band band{codes, order_, unsigned(scan.first), unsigned(scan.last), unsigned(scan.shift)};
    int16_t spare[64];
    const auto restart = [&] { band.empty_blocks = 0; };
    for_each_mcu(scan, bits, restart, [&](int x, int y) __attribute__((always_inline)) {
      uint64_t& mask = grid.masks[size_t(y) * grid.blocks.width + x];
      if (band.empty_blocks && !(kRefines && mask)) return void(--band.empty_blocks);
      int16_t *wanted = block_at(grid, x, y), *block = wanted ? wanted : spare;
      mask = kRefines ? band.refine(bits, mask, block, wanted) : band.first_pass(bits, mask, block);
    });
  }

  ProgressiveReader& reader_;
  const Window mcus_;
  const Size all_mcus_;
  const int mcu_size_;
  const BlockOrder& order_;
  Grid grids_[3] = {};
};

bool ProgressiveReader::open(Bytes file, JpegHeader& header) {
  if (!read_scans(file, header, scans_)) return false;
  constexpr int8_t kUnseen = -1;
  int8_t shifts[3 * 64];  // The lowest bit that each coefficient has been given.
  std::fill_n(shifts, 3 * 64, kUnseen);
  for (const ScanHeader& scan : scans_) {
    for (int i = 0; i < scan.count; ++i) {
      int8_t* own = shifts + 64 * scan.components[i];
      if (scan.first && own[0] == kUnseen) return false;
      for (int k = scan.first; k <= scan.last; ++k) {
        if (std::exchange(own[k], scan.shift) != (scan.is_refinement ? scan.shift + 1 : kUnseen))
          return false;
      }
    }
  }
  return std::count(shifts, shifts + 3 * 64, 0) == 64 * header.components;
}

const int16_t* ProgressiveReader::decode(const JpegHeader& header, Window mcus,
                                         const BlockOrder& order) {
  ScanDecoder decoder(*this, header, mcus, order);
  try {
    for (const ScanHeader& scan : scans_) decoder.decode(scan);
  } catch (const Undecodable&) {
    return nullptr;
  }
  return decoder.coefficients;
}

void ProgressiveReader::trim() {
  for (Scratch* scratch : {&data_, &masks_, &coefficients_}) scratch->trim();
}

}  // namespace fastload
