/* SPDX-License-Identifier: GPL-2.0 OR MIT */
#ifndef PINBELL_MEMLOCK_H
#define PINBELL_MEMLOCK_H

struct pinbell_account;

/**
 * struct pinbell_memlock - a charge for pinned pages
 * @account: of the user whose RLIMIT_MEMLOCK applies; NULL if exempt
 * @page_count: the number of pages charged
 */
struct pinbell_memlock {
	struct pinbell_account *account;
	unsigned long page_count;
};

int pinbell_memlock_charge(struct pinbell_memlock *charge, unsigned long page_count);
void pinbell_memlock_uncharge(const struct pinbell_memlock *charge);
void pinbell_memlock_exit(void);

#endif /* PINBELL_MEMLOCK_H */
