//! The list of cases, and what each needs of a store. A case that is missing here is dead code,
//! which the compiler reports.

/// Makes a module `$name::suite` with one test for each case, run on `$store`.
macro_rules! conformance {
    ($name:ident, $store:expr) => {
        conformance! { @cases $name, $store;
            exclusion {
                Nothing: contenders_never_overlap_and_each_token_is_larger,
                SeveralProcesses: processes_lose_no_update_of_a_counter,
                Nothing: racers_for_new_keys_all_get_a_turn_and_no_error,
                Nothing: a_held_key_is_busy_for_everyone_and_the_body_does_not_run,
                Nothing: case_accents_and_trailing_spaces_make_separate_locks,
                Nothing: a_key_is_only_text_whatever_it_contains,
                Nothing: long_keys_that_differ_in_the_last_byte_are_separate_locks,
                Nothing: namespaces_keep_applications_apart,
                Nothing: a_bad_request_is_refused_and_locks_nothing,
                Nothing: an_unknown_url_option_is_refused_and_the_known_are_listed,
                Nothing: releasing_an_ended_lease_leaves_the_next_owner_in_place,
            }
            renewal {
                Nothing: a_lease_outlives_three_ttls_with_one_token,
                Nothing: a_lease_is_renewed_about_every_third_of_its_ttl,
                Nothing: a_blocked_runtime_loses_no_lease,
                Nothing: a_lost_lease_stays_lost_and_holds_up_no_other,
                Nothing: a_lease_is_not_spent_by_waiting,
                Network: a_handoff_gives_the_full_ttl_not_the_waiters_short_one,
                Network: a_short_outage_across_a_renewal_loses_nothing,
                Network: after_a_long_outage_a_new_lease_is_renewed_again,
                Nothing: no_renewal_or_task_outlives_its_lock,
            }
            loss {
                Network: on_a_silent_network_the_body_is_dropped_before_a_rival_enters,
                Network: without_replies_the_body_is_dropped_before_a_rival_enters,
                Network: a_lease_counts_from_when_its_request_was_sent,
                SeveralProcesses: a_paused_holder_is_replaced_and_told_when_it_resumes,
                Nothing: continue_lets_the_body_finish_and_return_its_value,
                Nothing: a_body_that_finishes_late_still_returns_its_value,
                Nothing: a_body_is_not_polled_again_after_a_loss,
            }
            clocks {
                SeveralProcesses: a_step_of_the_holders_clock_matters_only_without_a_store_clock,
                SeveralProcesses: a_step_of_a_waiters_clock_matters_only_without_a_store_clock,
                Network: a_host_that_wakes_from_a_suspension_trusts_no_old_lease,
            }
            fencing {
                Nothing: tokens_grow_however_the_last_lease_ended,
                Nothing: token_offset_lifts_tokens_above_those_of_an_old_store,
                Nothing: tokens_grow_after_the_store_has_lost_its_data,
            }
            orphans {
                Nothing: a_call_has_released_when_it_returns_a_value_or_an_error,
                Nothing: a_panic_an_abort_and_a_drop_each_free_the_key,
                Nothing: a_call_dropped_at_any_await_point_frees_its_keys,
                Nothing: a_grant_that_is_never_collected_ends_and_its_call_asks_again,
                Nothing: a_waiter_that_times_out_or_is_dropped_leaves_the_queue,
                SeveralProcesses: a_killed_holder_frees_its_key_within_its_ttl,
                SeveralProcesses: a_killed_waiter_loses_its_place_long_before_its_ttl,
                SeveralProcesses: the_key_is_free_once_a_process_ends_with_a_locked_call,
                Nothing: a_guard_dropped_after_its_runtime_is_gone_frees_the_key,
                Nothing: the_heap_does_not_grow_with_the_keys_that_were_used,
            }
            messages {
                Network: an_acquire_cancelled_in_flight_frees_the_key,
                Network: a_waiter_cancelled_in_flight_frees_the_key,
                Network: a_release_cancelled_in_flight_frees_the_key,
                Network: a_client_whose_reply_was_lost_never_waits_behind_itself,
                Network: a_late_release_leaves_the_new_lease_untouched,
                Network: a_late_renewal_does_not_bring_the_old_ticket_back,
                Network: a_late_acquire_that_was_given_up_takes_nothing,
                Network: a_late_acquire_leaves_the_new_lease_untouched,
                Network: no_renewal_follows_a_failed_release,
                Network: a_failed_release_keeps_the_value_and_is_retried,
            }
            outages {
                Network: a_stall_longer_than_the_ttl_leaves_no_key_to_a_call_that_returned,
                Network: a_release_gets_past_a_connection_that_the_network_has_forgotten,
            }
            starting {
                Network: a_lazy_locker_starts_while_its_store_is_down_and_ping_tells,
                Network: a_longer_timeout_lets_a_slow_store_answer,
            }
            waiting {
                Fairness: waiters_are_granted_in_order_of_arrival,
                Fairness: try_acquire_does_not_jump_the_queue,
                Fairness: a_waiting_writer_holds_back_later_readers,
                Nothing: a_hundred_waiters_hold_no_connections_and_all_get_a_turn,
                Nothing: wait_bounds_a_call_on_a_held_key,
                Network: wait_bounds_a_call_on_a_silent_store,
                Network: a_stopped_store_is_unavailable_not_busy,
                Network: a_call_rides_out_an_outage_within_its_wait,
                Nothing: a_release_just_as_a_waiter_arrives_still_wakes_it,
                Network: a_release_while_the_waiter_is_cut_off_still_wakes_it,
            }
            reentrancy {
                Nothing: a_nested_call_reenters_offline_and_leaves_the_outer_hold,
                Nothing: join_branches_take_turns_outside_and_inside_a_hold,
                Nothing: a_sibling_waits_no_longer_than_its_wait,
                Nothing: two_tasks_on_one_thread_never_overlap,
                Nothing: a_spawned_task_or_another_locker_is_a_new_owner,
                Nothing: a_nested_call_that_could_never_enter_is_a_conflict,
            }
            layer {
                Nothing: a_handler_reenters_and_is_reentered_with_one_token,
                Network: a_held_key_is_409_and_a_store_out_of_reach_is_503,
                Nothing: a_loss_drops_a_handler_and_an_annotated_body,
            }
            kinds {
                Nothing: readers_share_a_key_and_exclude_a_writer_both_ways,
                Nothing: all_waiting_readers_enter_when_the_writer_leaves,
                Nothing: permits_admit_that_many_and_no_more,
                Nothing: several_keys_are_sorted_merged_and_released_together,
                Nothing: several_keys_are_taken_all_or_none,
                Nothing: several_keys_are_taken_in_sorted_order_and_kept_meanwhile,
                Network: many_free_keys_take_a_few_round_trips,
                Nothing: overlapping_sets_of_many_keys_in_opposite_orders_never_deadlock,
                Nothing: losing_one_of_several_keys_loses_all,
                Nothing: nested_requests_in_opposite_orders_end_by_their_wait,
                SeveralProcesses: transfers_from_four_processes_never_deadlock_and_keep_the_total,
            }
            min_hold {
                Nothing: min_hold_lets_one_of_ten_run_and_frees_the_key_afterwards,
                SeveralProcesses: min_hold_outlasts_a_holder_that_exits_or_is_killed,
                Nothing: min_hold_binds_only_once_the_whole_lease_is_held,
            }
            leading {
                SeveralProcesses: one_of_three_processes_leads_and_another_takes_over_in_time,
                Nothing: a_leader_stands_again_after_a_loss_and_returns_with_its_body,
                Network: a_candidate_outwaits_an_outage_whatever_its_wait,
            }
            following {
                Nothing: holders_shows_one_key_alone_with_the_owner_of_each_request,
                Nothing: watch_shows_each_leader_through_an_outage_and_nothing_else,
                Nothing: a_leader_that_hears_ending_steps_down_within_the_grace,
            }
            keeping {
                Nothing: a_kept_lease_is_renewed_until_its_last_guard_is_gone,
                Nothing: threads_never_overlap_under_timeouts_and_revokes,
                Nothing: an_ended_lease_keeps_its_key_until_its_last_guard_is_gone,
            }
            blocking {
                Nothing: threads_lose_no_update_and_each_token_is_larger,
                Nothing: a_blocked_body_is_renewed_and_learns_of_its_loss,
                Nothing: every_way_out_of_a_blocking_call_frees_the_key,
                Fairness: threads_and_tasks_wait_in_one_queue,
                Network: a_blocking_wait_on_a_silent_store_is_bounded_and_leaves_nothing,
                Nothing: a_thread_reenters_its_own_key_only_if_it_says_so,
            }
            ending {
                Nothing: max_hold_ends_the_lease_and_the_key_waits_for_the_guard,
                Nothing: max_hold_stops_renewal_so_a_stuck_holder_expires,
                Nothing: the_key_of_an_ended_lease_waits_for_a_body_that_continues,
                Nothing: revoke_tells_the_holder_and_the_key_waits_for_the_guard,
                Nothing: a_revoked_holder_that_stays_is_not_renewed,
                Nothing: force_release_hands_the_key_to_the_next_waiter_at_once,
                Nothing: revoke_and_force_release_reach_every_reader,
            }
            shutdown {
                Nothing: shutdown_fails_waiters_and_new_calls_but_lets_a_body_finish,
                Nothing: shutdown_ends_leases_after_its_grace_and_frees_no_held_key,
                Nothing: shutdown_stops_renewal_so_a_stuck_holder_expires,
                Nothing: shutdown_waits_for_background_releases,
                Nothing: shutdown_waits_for_a_detached_body,
            }
            listing {
                Nothing: list_shows_key_mode_owner_token_age_time_left_and_waiters,
                Nothing: list_takes_its_prefix_literally,
            }
        }
    };
    (@cases $name:ident, $store:expr; $($group:ident { $($needs:ident: $case:ident,)* })*) => {
        mod $name {
            mod suite {
                use crate::*;
                $($(
                    #[test]
                    fn $case() {
                        crate::suite::run($store, crate::suite::Needs::$needs, |case| {
                            Box::pin(crate::suite::$group::$case(case))
                        });
                    }
                )*)*
            }
        }
    };
}
