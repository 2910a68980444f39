// Changes to the mappings behind a process's registered memory.
#pragma once

#include "verbs/fixture/span.h"

namespace sanity::model {

enum class Remapping { map_over, unmap_first, move_over };

// Gives `memory` new pages with the same contents. Existing regions no longer refer to it.
void replace_pages(Span memory, Remapping method);

// Applies `protection` to the pages that `range` touches, and makes them writable again.
void protect_and_restore(Span range, int protection);

// Whether requests reach a region's original pages after they are unmapped.
bool are_pages_pinned();

}  // namespace sanity::model
