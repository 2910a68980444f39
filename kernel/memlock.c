// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Pinned pages are counted per user, because fork() would multiply a
 * per-process limit. The counters are private to the module: its pins are
 * optional, so they must not consume mm->pinned_vm or user->locked_vm, against
 * which RDMA adapters and io_uring check their mandatory pins.
 */
#include <linux/capability.h>
#include <linux/cred.h>
#include <linux/hashtable.h>
#include <linux/mutex.h>
#include <linux/sched/signal.h>
#include <linux/slab.h>

#include "domain.h"
#include "memlock.h"

/* Exists while the user has pinned pages. */
struct pinbell_account {
	struct hlist_node node;
	kuid_t uid;
	unsigned long page_count;
};

static DEFINE_MUTEX(accounts_lock);	/* guards the table and its entries */
static DEFINE_HASHTABLE(accounts, 6);

static struct pinbell_account *find_or_create_account(kuid_t uid)
{
	struct pinbell_account *account;

	lockdep_assert_held(&accounts_lock);
	hash_for_each_possible(accounts, account, node, __kuid_val(uid)) {
		if (uid_eq(account->uid, uid))
			return account;
	}
	account = kzalloc(sizeof(*account), PINBELL_GFP);
	if (account) {
		account->uid = uid;
		hash_add(accounts, &account->node, __kuid_val(uid));
	}
	return account;
}

/* @page_count must not be 0. */
int pinbell_memlock_charge(struct pinbell_memlock *charge, unsigned long page_count)
{
	unsigned long limit = rlimit(RLIMIT_MEMLOCK) >> PAGE_SHIFT;
	struct pinbell_account *account;

	*charge = (struct pinbell_memlock){ .page_count = page_count };
	if (ns_capable_noaudit(&init_user_ns, CAP_IPC_LOCK))
		return 0;
	if (page_count > limit)
		return -ENOMEM;

	mutex_lock(&accounts_lock);
	account = find_or_create_account(current_uid());
	if (account && account->page_count <= limit - page_count) {
		account->page_count += page_count;
		charge->account = account;
	}
	mutex_unlock(&accounts_lock);
	return charge->account ? 0 : -ENOMEM;
}

void pinbell_memlock_uncharge(const struct pinbell_memlock *charge)
{
	struct pinbell_account *account = charge->account;

	if (!account)
		return;
	mutex_lock(&accounts_lock);
	account->page_count -= charge->page_count;
	if (!account->page_count) {
		hash_del(&account->node);
		kfree(account);
	}
	mutex_unlock(&accounts_lock);
}

void pinbell_memlock_exit(void)
{
	WARN_ON(!hash_empty(accounts));
}
