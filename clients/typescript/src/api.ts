// Generated from the OpenAPI document by `.ci/generate`. Edit the types in `core/src/api`, not this file.

export type paths = Record<string, never>;
export type webhooks = Record<string, never>;
export interface components {
    schemas: {
        /** @enum {string} */
        ActionClass: "read_only" | "write_low" | "write_high" | "deploy" | "network_external" | "security" | "financial" | "data_export" | "identity";
        AffectedRequests: {
            count: number;
            /** @description The oldest few. */
            examples: components["schemas"]["RequestLine"][];
        };
        /** @description An approval request. */
        Approval: {
            action: components["schemas"]["Label"];
            action_class: components["schemas"]["ActionClass"];
            agent_id: components["schemas"]["Label"];
            amount: number | null;
            /** @description Left out in the rows of a list. Null once the request is erased. */
            arguments?: components["schemas"]["Json"] | null;
            /** @description Whether the reader's approval would count. */
            can_approve: boolean;
            /** @description Whether the reader's denial would count. */
            can_deny: boolean;
            /** @description What the gating client reported about where the call runs. Left out if there is none, in the rows of a list, and once the request is erased. */
            context?: components["schemas"]["Json"] | null;
            correlation_id: components["schemas"]["Label"] | null;
            created_at: components["schemas"]["Timestamp"];
            decided_at: components["schemas"]["Timestamp"] | null;
            decided_by: components["schemas"]["Label"] | null;
            /** @description One line that says what the call is, taken from its arguments. Present only in the rows of a list. */
            description?: string | null;
            digest: components["schemas"]["Digest"];
            /** @description Whether that policy has since been replaced. */
            drifted: boolean;
            effective_mode: components["schemas"]["Mode"];
            /**
             * @description Whether its arguments, context, summary, salt, amount and outcome's detail have been erased.
             * @default false
             */
            erased: boolean;
            expires_at: components["schemas"]["Timestamp"];
            id: components["schemas"]["Id"];
            mode: components["schemas"]["Mode"];
            namespace: components["schemas"]["Label"];
            /** @description Set if this mirrors a peer's request. */
            origin: components["schemas"]["OriginInfo"] | null;
            outcome: components["schemas"]["Outcome"] | null;
            /** @description The version of the policy when it was submitted. */
            policy_version: number;
            quorum: components["schemas"]["Quorum"];
            reason: string | null;
            /** @description Present only in the response to a submit whose `attempt` consumed the request. */
            receipt?: string | null;
            /** @description The expression whose value a remembered approval would hold fixed, in place of the arguments and context. */
            remember_by?: string | null;
            /** @description The furthest that a vote on it can be remembered. */
            remember_limit: components["schemas"]["Remember"];
            requested_by: components["schemas"]["Label"];
            risk_tier: components["schemas"]["RiskTier"];
            rule: components["schemas"]["Label"];
            rule_reason: string | null;
            /** @description Left out in the rows of a list, and once the request is erased. */
            salt?: string | null;
            session: components["schemas"]["Label"];
            /** @description The arguments that a remembered vote would hold fixed. Null means all of them. */
            shape: string[] | null;
            status: components["schemas"]["Status"];
            summary: string | null;
            tenant: components["schemas"]["Name"];
            /** @description Left out in the rows of a list. */
            votes?: components["schemas"]["VoteInfo"][] | null;
        };
        ApprovalList: {
            /** @description How many requests of each status the reader can see, whatever the filters. */
            counts: {
                [key: string]: number;
            };
            derived_view: boolean;
            /** @description The query, with its defaults written out. */
            filters: {
                [key: string]: components["schemas"]["Json"];
            };
            integrity: components["schemas"]["Integrity"];
            /** @description How many requests match the filters. */
            matched: number;
            /**
             * @description If this is false, more than `matched` requests may match.
             * @default false
             */
            matched_exact: boolean;
            /** @description The cursor of the next page. A page can be short or empty, and still have one. */
            next: components["schemas"]["Id"] | null;
            proof_eligible: boolean;
            recorded: boolean;
            requests: components["schemas"]["Approval"][];
            schema: number;
            /** @description Set if the page ended because the search had done enough work: the creation time that it has reached. */
            searched_to: components["schemas"]["Timestamp"] | null;
            truncated: boolean;
        };
        /** @enum {string} */
        AuditEvent: "APPROVAL_REQUEST_CREATED" | "APPROVAL_DECISION_RECORDED" | "APPROVAL_QUORUM_MET" | "APPROVAL_QUORUM_FAILED" | "APPROVAL_DENIED" | "APPROVAL_CANCELLED" | "APPROVAL_EXPIRED" | "APPROVAL_CONSUMED" | "APPROVAL_REPLAY_ATTEMPTED" | "APPROVAL_OUTCOME_REPORTED" | "DELIVERY_SUCCEEDED" | "DELIVERY_FAILED" | "DELIVERY_RETRIED" | "GRANT_CREATED" | "GRANT_REVOKED" | "GRANT_ENDED" | "POLICY_SET" | "PRINCIPAL_SET" | "PRINCIPAL_DELETED" | "CREDENTIALS_CHANGED" | "CREDENTIAL_ISSUED" | "CREDENTIAL_REVOKED" | "CREDENTIAL_ENDED" | "INVITE_CREATED" | "WEBHOOK_SET" | "WEBHOOK_DELETED" | "TENANT_CREATED" | "SETTINGS_CHANGED" | "TENANT_SET" | "TENANT_DELETED" | "NODE_SET" | "NODE_DELETED" | "PEER_SET" | "PEER_DELETED" | "APPROVAL_DECISION_WITHDRAWN" | "TENANT_RESTORED" | "OWNER_RECOVERED" | "APPROVAL_ERASED" | "KEY_ROTATED" | "PRINCIPAL_SUSPENDED" | "PRINCIPAL_RESUMED" | "TENANT_SUSPENDED" | "TENANT_RESUMED" | "CREDENTIAL_KEPT" | "CREDENTIAL_LABELLED" | "INVITE_WITHDRAWN" | "APPROVAL_REMINDER" | "APPROVAL_ESCALATED" | "WEBHOOK_DISABLED" | "WEBHOOK_SECRET_ROTATED" | "SSO_SET" | "SSO_DELETED" | "SSO_LINKED" | "SSO_UNLINKED" | "SSO_SIGN_IN" | "TENANT_ACTIVATED" | "TENANT_IMPORTED" | "BACKUP_STARTED";
        AuditList: {
            entries: components["schemas"]["Entry"][];
            /** @description The `from` of the next page. */
            next: number | null;
        };
        /** @description Several votes. Each has its own signature, and succeeds or fails by itself. */
        BatchBody: {
            decisions: components["schemas"]["BatchEntry"][];
        };
        BatchEntry: {
            /** @description A `DecideBody`, exactly as it was signed. */
            body: string;
            id: string;
            nonce?: string | null;
            signature?: string | null;
            timestamp?: number | null;
        };
        BatchReply: {
            results: components["schemas"]["BatchResult"][];
            summary: components["schemas"]["BatchSummary"];
        };
        BatchResult: {
            code?: string | null;
            error?: string | null;
            id: string;
            ok: boolean;
            status?: components["schemas"]["Status"] | null;
        };
        BatchSummary: {
            /** @description How many approvals were recorded. */
            approved: number;
            /** @description How many denials were recorded. */
            denied: number;
            /** @description How many entries were refused. */
            rejected: number;
            total: number;
            /** @description How many votes may or may not have been recorded. */
            unknown?: number;
        };
        /** @description The evidence for one request. */
        Bundle: {
            /** @description Null if the request has been erased or removed. */
            call: components["schemas"]["BundledCall"] | null;
            /** @description The signed note that the proofs lead to. */
            checkpoint: string;
            /** @description The request's entries and those that they rest on, in the order of the log. Each has its whole inclusion proof. */
            entries: components["schemas"]["Entry"][];
            request: components["schemas"]["Id"];
            /** @description The tenant's signature on which parts the bundle has, so that none can be left out later. */
            signature: string;
        };
        /** @description What the digest of a call covers. */
        BundledCall: {
            action: components["schemas"]["Label"];
            agent_id: components["schemas"]["Label"];
            arguments: components["schemas"]["Json"];
            context?: {
                [key: string]: components["schemas"]["Json"];
            } | null;
            namespace: components["schemas"]["Label"];
            salt: string;
            tenant: components["schemas"]["Name"];
        };
        CancelBody: {
            reason?: string | null;
        };
        ChangedVerdict: {
            after: components["schemas"]["TestReply"];
            before: components["schemas"]["TestReply"];
            request: components["schemas"]["RequestLine"];
        };
        /** @enum {string} */
        Choice: "approve" | "deny" | "approve_execute" | "approve_simulate";
        ClusterInfo: {
            nodes: components["schemas"]["NodeInfo"][];
            shards: components["schemas"]["ShardInfo"][];
        };
        /** @description The call that is about to be run. It must be exactly the one that was approved. */
        ConsumeBody: {
            action: components["schemas"]["Label"];
            arguments?: components["schemas"]["Json"] | null;
            /** @description A new random id for each run. Repeating an attempt returns the same receipt. */
            attempt: components["schemas"]["Label"];
            context?: {
                [key: string]: components["schemas"]["Json"];
            } | null;
            mode?: components["schemas"]["Mode"] | null;
            namespace?: components["schemas"]["Label"] | null;
        };
        Consumed: {
            mode: components["schemas"]["Mode"];
            /** @description A JWT, signed with EdDSA. */
            receipt: string;
            request: components["schemas"]["Approval"];
        };
        CredentialInfo: {
            created_at: components["schemas"]["Timestamp"];
            expires_at: components["schemas"]["Timestamp"] | null;
            id: components["schemas"]["Id"];
            issued_by: components["schemas"]["Label"];
            label: components["schemas"]["Label"] | null;
            /** @description The credential that invited it, if that was revoked and this one was kept. */
            outlived?: components["schemas"]["Id"] | null;
            /** @description The principal's own credential that it descends from. Revoking that one revokes this one too. */
            parent?: components["schemas"]["Id"] | null;
            public_key: components["schemas"]["PublicKey"] | null;
            signing: components["schemas"]["Signing"];
            state: components["schemas"]["CredentialState"];
        };
        CredentialSpec: {
            label?: components["schemas"]["Label"] | null;
            /** @description Required if `signing` is `ed25519`, and refused otherwise. */
            public_key?: components["schemas"]["PublicKey"] | null;
            signing?: components["schemas"]["Signing"] | null;
        };
        /** @enum {string} */
        CredentialState: "active" | "ended" | "revoked";
        /** @description A vote. */
        DecideBody: {
            decision: components["schemas"]["Choice"];
            /** @description The digest of the call that was reviewed. An Ed25519 signature requires it. */
            digest?: components["schemas"]["Digest"] | null;
            mode?: components["schemas"]["Mode"] | null;
            /** @description The agent sees this. */
            reason?: string | null;
            remember?: components["schemas"]["Remember"] | null;
            /** @description After how many seconds an approval lapses. */
            valid_for?: number | null;
        };
        /** @description A request as a vote left it. */
        Decided: {
            approved: boolean;
            decided_by: components["schemas"]["Label"] | null;
            id: components["schemas"]["Id"];
            /** @description How many approvals it needs. */
            quorum: number;
            rejected: boolean;
            /** @description How far the decision was remembered. */
            remember: components["schemas"]["Remember"];
            status: components["schemas"]["Status"];
            /** @description How many approvals the request has. */
            votes: number;
        };
        /** @enum {string} */
        Decision: "approve" | "deny";
        DeliveryInfo: {
            attempts: number;
            /**
             * @description Whether its webhook still exists, so that it can be sent again.
             * @default false
             */
            can_retry: boolean;
            /** @description The webhook's name. */
            channel: components["schemas"]["Label"] | null;
            created_at: components["schemas"]["Timestamp"];
            destination: components["schemas"]["Digest"] | null;
            error: components["schemas"]["Label"] | null;
            event: components["schemas"]["AuditEvent"];
            /** @description This is also the `webhook-id` header of its message. */
            id: string;
            last_attempt_at: components["schemas"]["Timestamp"] | null;
            request_id: components["schemas"]["Id"];
            state: components["schemas"]["DeliveryState"];
        };
        DeliveryList: {
            deliveries: components["schemas"]["DeliveryInfo"][];
            next: string | null;
        };
        /** @enum {string} */
        DeliveryState: "queued" | "delivered" | "failed" | "skipped" | "blocked";
        /** @enum {string} */
        Detail: "metadata" | "call";
        Digest: string;
        /** @enum {string} */
        Effect: "allow" | "deny" | "ask";
        /** @description An object with no fields. */
        EmptyBody: Record<string, never>;
        /** @description An entry of the audit log. Its other fields depend on its event. */
        Entry: {
            at: components["schemas"]["Timestamp"];
            event: components["schemas"]["AuditEvent"];
            index: number;
            /** @description The bytes that the tree hashes, in base64. */
            leaf: string;
        } & {
            [key: string]: unknown;
        };
        /** @description An erasure takes no options. */
        EraseBody: Record<string, never>;
        /** @description The body of an error response. */
        Error: {
            /** @description A stable code, for programs to act on. */
            code: string;
            /** @description The cause and the remedy, for people to read. */
            error: string;
            /** @description The status of the request that a conflict is about. */
            status?: components["schemas"]["Status"] | null;
        };
        EscalationInfo: {
            /** @description When the request was escalated, or is to be. */
            at: components["schemas"]["Timestamp"];
            escalated: boolean;
            /** @description The principals and groups that may then vote too. */
            voters: components["schemas"]["Label"][];
        };
        /** @enum {string} */
        EventKind: "approval_requested" | "approval_voted" | "approval_decided" | "approval_closed" | "approval_escalated" | "approval_reminded";
        /** @description A signature, with everything that was signed. */
        Evidence: {
            /** @description Null if the body holds a secret. */
            body: string | null;
            /** @description Who issued the signing credential. */
            issued_by: components["schemas"]["Label"];
            method: string;
            /** @description Present if the signed bytes start with `v2.NONCE.`. */
            nonce?: string | null;
            public_key: components["schemas"]["PublicKey"] | null;
            signature: string;
            target: string;
            timestamp: number;
        };
        /** @enum {string} */
        Format: "standard" | "slack";
        /** @description The data of an event on the stream. Which optional fields it has depends on `event`. */
        FrameData: {
            action_type?: components["schemas"]["Label"] | null;
            agent_id: components["schemas"]["Label"];
            decided_at?: components["schemas"]["Timestamp"] | null;
            decided_by?: components["schemas"]["Label"] | null;
            decision?: components["schemas"]["Decision"] | null;
            digest?: components["schemas"]["Digest"] | null;
            /** @description Present, and true, in the `approval_requested` of a request whose summary has since been erased. */
            erased?: boolean | null;
            event: components["schemas"]["EventKind"];
            namespace: components["schemas"]["Label"];
            /** @description The request's id. */
            pending_id: components["schemas"]["Id"];
            quorum?: number | null;
            remember?: components["schemas"]["Remember"] | null;
            requested_at?: components["schemas"]["Timestamp"] | null;
            requested_by: components["schemas"]["Label"];
            status: components["schemas"]["Status"];
            /** @description In `approval_requested`. It is null for a request that has no summary. */
            summary?: string | null;
            ttl?: number | null;
            votes?: number | null;
        };
        /** @description A grant or a remembered decision. */
        GrantInfo: {
            /** @description A pattern, except in a remembered decision. */
            action: components["schemas"]["Label"];
            /** @description In lower case. */
            agent_id: string | null;
            /** @description Whose votes created it. */
            approvers: components["schemas"]["Label"][];
            created_at: components["schemas"]["Timestamp"];
            effect: components["schemas"]["Effect"];
            /** @description Why it ended, as the `cause` in the audit log. */
            end_cause?: components["schemas"]["Label"] | null;
            expires_at: components["schemas"]["Timestamp"] | null;
            id: components["schemas"]["Id"];
            max_amount: number | null;
            max_calls: number | null;
            max_total: number | null;
            mode: components["schemas"]["Mode"];
            /** @description A pattern, except in a remembered decision. */
            namespace: components["schemas"]["Label"];
            not_before: components["schemas"]["Timestamp"] | null;
            /** @description Why it approves no call at the moment, although it has not ended. */
            obstacle?: string | null;
            principal: components["schemas"]["Label"];
            /** @description Set only in a remembered decision, as are `request_id`, `agent_id`, `shape` and `session`. */
            remember: components["schemas"]["Remember"] | null;
            /** @description The expression whose value a remembered approval holds fixed, in place of the arguments and context. */
            remember_by?: string | null;
            request_id: components["schemas"]["Id"] | null;
            revoked_by?: components["schemas"]["Label"] | null;
            rule: components["schemas"]["Label"];
            session: components["schemas"]["Label"] | null;
            shape: string[] | null;
            status: components["schemas"]["GrantStatus"];
            used_calls: number;
            used_total: number;
        };
        GrantList: {
            grants: components["schemas"]["GrantInfo"][];
            next: components["schemas"]["Id"] | null;
        };
        /** @description An approval in advance for one principal's calls under one rule. */
        GrantSpec: {
            action?: components["schemas"]["Pattern"] | null;
            expires_at: components["schemas"]["Timestamp"];
            /** @description The largest amount of one call. */
            max_amount?: number | null;
            max_calls?: number | null;
            /** @description The largest sum of the amounts of all calls. */
            max_total?: number | null;
            namespace?: components["schemas"]["Pattern"] | null;
            not_before?: components["schemas"]["Timestamp"] | null;
            principal: components["schemas"]["Name"];
            rule: components["schemas"]["Label"];
        };
        /** @enum {string} */
        GrantStatus: "active" | "scheduled" | "exhausted" | "expired" | "revoked" | "ended" | "pending";
        Health: {
            status: string;
        };
        /** Format: uuid */
        Id: string;
        /** @description Whether the tenant's records passed their integrity check. */
        Integrity: {
            ok: boolean;
            reasons: string[];
        };
        /** @description An invite that can be redeemed. */
        InviteInfo: {
            created_by: components["schemas"]["Label"];
            /** @description When the credential will end at the latest, because the one that made the invite ends then. */
            credential_expires_at: components["schemas"]["Timestamp"] | null;
            expires_at: components["schemas"]["Timestamp"];
            /** @description This is not its code, and redeems nothing. */
            id: components["schemas"]["Id"];
            /** @description For how many seconds the credential will work once the invite is redeemed. */
            lifetime: number | null;
            principal: components["schemas"]["Name"];
        };
        InviteList: {
            invites: components["schemas"]["InviteInfo"][];
            next: components["schemas"]["Id"] | null;
        };
        InviteSpec: {
            /** @description For how many seconds the credential will work once the invite is redeemed. */
            lifetime?: number | null;
        };
        /** @description A new credential's secrets, which are shown only once. */
        IssuedCredential: {
            api_key: string;
            id: components["schemas"]["Id"];
            /** @description The HMAC secret. */
            secret?: string | null;
        };
        IssuedInvite: {
            code: string;
            expires_at: components["schemas"]["Timestamp"];
            /**
             * @description The rows of a QR code of `url`, with `1` for a dark module and `0` for a light one.
             * @default []
             */
            qr_code: string[];
            url: string;
        };
        /** @description Any JSON value. Integers must fit in 64 bits */
        Json: unknown;
        Jwk: {
            alg: string;
            crv: string;
            kid: string;
            kty: string;
            use: string;
            x: components["schemas"]["PublicKey"];
        };
        /** @description A JSON Web Key Set with the key that signs a tenant's receipts, followed by any recently replaced keys. */
        KeySet: {
            keys: components["schemas"]["Jwk"][];
        };
        /** @description Up to 256 bytes */
        Label: string;
        LabelBody: {
            label: components["schemas"]["Label"];
        };
        /** @description The caller. */
        Me: {
            /**
             * @description Whether a signature may have a nonce. It may not while a node of the cluster runs an earlier release.
             * @default false
             */
            accepts_nonces: boolean;
            /**
             * @description Whether the tenant was restored from a backup, and sends nothing until the operator activates it.
             * @default false
             */
            awaiting_activation: boolean;
            credential: components["schemas"]["Id"];
            /** @default [] */
            groups: components["schemas"]["Name"][];
            namespaces: components["schemas"]["Pattern"][];
            /** @description The SHA-256 of the text of the tenant's policy, which is empty if there is no policy. It lets a caller that may not read the policy tell whether a known one is in force. */
            policy_digest: components["schemas"]["Digest"] | null;
            principal: components["schemas"]["Name"];
            roles: components["schemas"]["Role"][];
            signing: components["schemas"]["Signing"];
            /**
             * @description Whether the caller's submits and consumes are refused, by its own suspension or its tenant's.
             * @default false
             */
            suspended: boolean;
            tenant: components["schemas"]["Name"];
        };
        /** @enum {string} */
        Mode: "simulate" | "execute";
        Name: string;
        NodeInfo: {
            /** @description Null for a single node outside any cluster. */
            address: string | null;
            /** @description Why the node is not reachable. */
            error: string | null;
            id: number;
            reachable: boolean;
        };
        NodeSet: {
            address: string;
            id: number;
        };
        NodeSpec: {
            /** @description The node's QUIC address, as `host:port`. */
            address: string;
        };
        /** @enum {string} */
        Order: "newest" | "oldest";
        /** @description A peer's request as that peer knows it. */
        OriginInfo: {
            agent_id: components["schemas"]["Label"];
            /** @description Whether the peer asked for this tenant's vote. Otherwise it only sends notifications. */
            answerable: boolean;
            digest: components["schemas"]["Digest"];
            id: components["schemas"]["Id"];
            peer: components["schemas"]["Name"];
            status: components["schemas"]["Status"];
        };
        /** @description The result of a released call. */
        Outcome: {
            detail?: string | null;
            state: components["schemas"]["OutcomeState"];
        };
        OutcomeBody: {
            /** @description The attempt that consumed the request. */
            attempt: components["schemas"]["Label"];
            detail?: string | null;
            /** @description Either `succeeded` or `failed`. */
            state: components["schemas"]["OutcomeState"];
        };
        /** @enum {string} */
        OutcomeState: "unknown" | "succeeded" | "failed";
        /** @description An exact name, or a prefix and * */
        Pattern: string;
        PeerInfo: {
            addresses: string[];
            /** @description How many messages the peer has yet to accept. */
            backlog: number;
            connected: boolean;
            /** @description Why the connection is down, or else why the peer last refused a message since it was configured. */
            last_error: string | null;
            name: components["schemas"]["Name"];
            namespaces: components["schemas"]["Pattern"][];
            /** @default false */
            only_asked: boolean;
            public_key: components["schemas"]["PublicKey"];
            roles: components["schemas"]["Role"][];
            tenant: components["schemas"]["Name"];
        };
        PeerList: {
            next: components["schemas"]["Name"] | null;
            peers: components["schemas"]["PeerInfo"][];
        };
        PeerSpec: {
            /** @description The QUIC addresses of the peer's nodes, as `host:port`. */
            addresses: string[];
            namespaces: components["schemas"]["Pattern"][];
            /** @description Tells the peer only about the requests that it is asked to vote on, and not about all in its namespaces. */
            only_asked?: boolean;
            public_key: components["schemas"]["PublicKey"];
            roles: components["schemas"]["Role"][];
            /** @description The name of the peer's tenant on those nodes. */
            tenant: components["schemas"]["Name"];
        };
        PendingList: {
            count: number;
            integrity: components["schemas"]["Integrity"];
            next: components["schemas"]["Id"] | null;
            pending: components["schemas"]["PendingRow"][];
        };
        PendingRow: {
            /** @description The call's action. */
            action_type: components["schemas"]["Label"];
            agent_id: components["schemas"]["Label"];
            /** @description What the gating client reported about where the call runs, if anything. */
            context?: components["schemas"]["Json"] | null;
            decided_at: components["schemas"]["Timestamp"] | null;
            decided_by: components["schemas"]["Label"] | null;
            /** @description Present, and true, if the request has been erased. `payload` is then null. */
            erased?: boolean | null;
            id: components["schemas"]["Id"];
            namespace: components["schemas"]["Label"];
            /** @description The call's arguments. */
            payload: components["schemas"]["Json"];
            requested_at: components["schemas"]["Timestamp"];
            requested_by: components["schemas"]["Label"];
            status: components["schemas"]["Status"];
        };
        /** @description What was logged in the hour or UTC day that starts at `at`. */
        Point: {
            approved: number;
            at: components["schemas"]["Timestamp"];
            cancelled: number;
            consumed: number;
            denied: number;
            expired: number;
            replays: number;
            requested: number;
        };
        PolicyHistory: {
            next: number | null;
            /** @description The newest is first. */
            versions: components["schemas"]["PolicyRevision"][];
        };
        /** @description What setting a policy would do at once. */
        PolicyPreview: {
            /** @description The pending requests that would be approved. */
            approves: components["schemas"]["AffectedRequests"];
            /** @description The proposals that would be cancelled, because they would need no more votes. */
            cancels: components["schemas"]["AffectedRequests"];
            denies: components["schemas"]["AffectedRequests"];
            /** @description For each rule, how many of its grants and remembered approvals would end. */
            ends_grants: {
                [key: string]: number;
            };
            /** @description The open requests on which a condition would fail. */
            holds: components["schemas"]["AffectedRequests"];
            /** @description The approved requests that would need more votes. */
            reopens: components["schemas"]["AffectedRequests"];
            /** @description How many open requests there was no time to judge. */
            unjudged: number;
            /** @description The version in force, which this was compared with. */
            version: number;
            warnings: string[];
        };
        /** @description How a policy would have judged one page of past calls, oldest first. */
        PolicyReplay: {
            /** @description The calls that would have had another effect, or needed another quorum. */
            changes: components["schemas"]["ChangedVerdict"][];
            /** @description How many calls could not be judged, because they have been erased. */
            erased: number;
            judged: number;
            next: components["schemas"]["Id"] | null;
        };
        PolicyRevision: {
            at: components["schemas"]["Timestamp"];
            by: components["schemas"]["Label"] | null;
            /** @description The SHA-256 of its text. */
            digest: components["schemas"]["Digest"];
            /** @description The proposal whose votes put it in force. */
            proposal: components["schemas"]["Id"] | null;
            version: number;
        };
        PolicyVersion: {
            version: number;
            /** @description Likely mistakes that do not make the policy invalid, such as a voter who does not exist. */
            warnings?: string[];
        };
        PrincipalInfo: {
            acts_as: components["schemas"]["Pattern"][];
            /** @description The oldest is first. */
            credentials: components["schemas"]["CredentialInfo"][];
            /** @default [] */
            groups: components["schemas"]["Name"][];
            name: components["schemas"]["Name"];
            namespaces: components["schemas"]["Pattern"][];
            roles: components["schemas"]["Role"][];
            /** @description The person who signs in as it by single sign-on. */
            sso?: components["schemas"]["SsoSubject"] | null;
            /**
             * @description Whether it is suspended, by name or with its whole tenant.
             * @default false
             */
            suspended: boolean;
        };
        PrincipalList: {
            next: components["schemas"]["Name"] | null;
            principals: components["schemas"]["PrincipalInfo"][];
        };
        PrincipalSpec: {
            /** @description The agent ids that the principal may claim besides its own name. */
            acts_as?: components["schemas"]["Pattern"][] | null;
            /** @description The groups that rules can name as `group:<name>`. */
            groups?: components["schemas"]["Name"][] | null;
            /** @description The default is every namespace. */
            namespaces?: components["schemas"]["Pattern"][] | null;
            roles: components["schemas"]["Role"][];
        };
        Proof: {
            /** @description Each hash is in base64. */
            hashes: string[];
            size: number;
        };
        /** @description What a response gains when its change has to wait for votes. */
        Proposed: {
            /** @description The proposal. The change takes effect when this is approved. */
            approval: components["schemas"]["Approval"];
        };
        /** @description Ed25519, in base64url */
        PublicKey: string;
        PushInfo: {
            /** @description What the caller's device is told, or null if it has no subscription. */
            detail: components["schemas"]["Detail"] | null;
            /** @description The tenant's VAPID key in base64url, which a browser takes as `applicationServerKey`. */
            public_key: string;
        };
        /** @description Both keys are in base64url. */
        PushKeys: {
            auth: string;
            p256dh: string;
        };
        /** @description The `endpoint` and `keys` of a browser's `PushSubscription`. */
        PushSpec: {
            /** @description The default is `metadata`. */
            detail?: components["schemas"]["Detail"] | null;
            endpoint: string;
            keys: components["schemas"]["PushKeys"];
        };
        /** @description The approvals that a request needs and has. */
        Quorum: {
            /** @description Some of the principals who can still approve. It is empty for a reader that is only an agent. */
            candidates: components["schemas"]["Label"][];
            /** @description How many principals may vote. */
            eligible: number;
            /** @description It is absent if the request is not to be escalated, and for a reader that is only an agent. */
            escalation?: components["schemas"]["EscalationInfo"] | null;
            including: components["schemas"]["Label"][];
            /** @description Why the quorum cannot be met at present, or why a peer cannot vote. */
            reason: string | null;
            received: number;
            required: number;
            roles: components["schemas"]["Role"][];
        };
        QuotaSpec: {
            pending?: number;
            pending_per_agent?: number;
            /** @description Null removes the quota. */
            stored_bytes?: number | null;
            /** @description Null removes the quota. */
            submits_per_second?: number | null;
            subscribers?: number;
        };
        Quotas: {
            pending: number;
            pending_per_agent: number;
            stored_bytes: number | null;
            submits_per_second: number | null;
            subscribers: number;
        };
        RedeemBody: {
            code: string;
            label?: components["schemas"]["Label"] | null;
            public_key: components["schemas"]["PublicKey"];
        };
        Redeemed: {
            api_key: string;
            /** @description The new credential's id. */
            id: components["schemas"]["Id"];
            principal: components["schemas"]["Name"];
            tenant: components["schemas"]["Name"];
        };
        /** @enum {string} */
        Remember: "once" | "session" | "forever";
        /** @description Enough of a request for a person to recognise it. */
        RequestLine: {
            action: components["schemas"]["Label"];
            created_at: components["schemas"]["Timestamp"];
            /** @description One line that says what the call is, taken from its arguments. */
            description: string | null;
            id: components["schemas"]["Id"];
        };
        /** @description A delivery that has been queued again. */
        Retried: {
            id: string;
            state: components["schemas"]["DeliveryState"];
        };
        RevokeBody: {
            /** @description The credentials that are to go on working, although they descend from the revoked one. */
            keep?: components["schemas"]["Id"][] | null;
        };
        /** @enum {string} */
        RiskTier: "low" | "medium" | "high" | "critical";
        /** @enum {string} */
        Role: "agent" | "viewer" | "operator" | "approver" | "auditor" | "owner" | "audit_reader";
        RotateKeyBody: {
            /**
             * @description Removes every earlier key from the JWKS at once, so that the receipts they signed are refused.
             * @default false
             */
            leaked?: boolean;
        };
        RotateSecretBody: {
            /** @description For how many seconds messages carry the old secret's signature too. The default is a day. */
            overlap?: number | null;
        };
        /** @description A tenant's new signing key. */
        RotatedKey: {
            /** @description The peers that must pin the new key. Each link is down until its peer has done so. */
            peers: components["schemas"]["Name"][];
            public_key: components["schemas"]["PublicKey"];
            tenant: components["schemas"]["Name"];
            /** @description The same key, in the form that libraries for signed notes take. */
            verifier_key: string;
        };
        RotatedSecret: {
            /** @description The new signing secret. It is shown only once. */
            secret: string;
        };
        RuleQuorum: {
            including: components["schemas"]["Label"][];
            required: number;
            roles: components["schemas"]["Role"][];
            voters: components["schemas"]["Label"][];
        };
        ShardInfo: {
            id: number;
            leader: number | null;
            /** @description The nodes that are its voters now. */
            members: number[];
            /** @description The nodes that will be its voters once they have caught up. */
            planned: number[];
            tenants: number;
            /** @description The Raft term, which increases with each election. */
            term: number;
        };
        /** @enum {string} */
        Signing: "none" | "hmac" | "ed25519";
        /** @description Send either `id_token`, or `code` with `code_verifier`. */
        SsoEnrolBody: {
            code?: string | null;
            code_verifier?: string | null;
            id_token?: string | null;
            label?: components["schemas"]["Label"] | null;
            /** @description The key to enrol. The token's `nonce` must commit to it. */
            public_key: components["schemas"]["PublicKey"];
        };
        SsoInfo: {
            client_id: components["schemas"]["Label"];
            groups_claim: components["schemas"]["Label"];
            has_client_secret: boolean;
            issuer: components["schemas"]["Label"];
            lifetime: number;
            mappings: components["schemas"]["SsoMapping"][];
            /** @description The URL to register with the provider. */
            redirect_uri: string;
            scopes: components["schemas"]["Label"][];
            /** @description The first 1,000 principals who could vote and are not linked to a subject of this issuer. Any of them who also signs in becomes a second voter, unless they are linked first. */
            unlinked_voters: components["schemas"]["Name"][];
        };
        SsoLinkBody: {
            /** @description The provider's URL. It defaults to the tenant's, and lets links be made before anyone can sign in. */
            issuer?: components["schemas"]["Label"] | null;
            /** @description The `sub` of the person's ID tokens. */
            subject: components["schemas"]["Label"];
        };
        /** @description What the members of one of the provider's groups get. */
        SsoMapping: {
            /** @description A value of the token's groups claim. */
            group: components["schemas"]["Label"];
            /** @description The groups that rules can name as `group:<name>`. */
            groups: components["schemas"]["Name"][] | null;
            /** @description The default is every namespace. */
            namespaces: components["schemas"]["Pattern"][] | null;
            roles: components["schemas"]["Role"][] | null;
        };
        /** @description What a browser needs in order to start the code flow. */
        SsoProvider: {
            authorization_endpoint: string;
            client_id: components["schemas"]["Label"];
            issuer: components["schemas"]["Label"];
            redirect_uri: string;
            /** @description The scopes, separated by spaces. */
            scope: string;
        };
        SsoSpec: {
            client_id: components["schemas"]["Label"];
            /** @description Leave it out for a public client. */
            client_secret?: string | null;
            /** @description The claim of the ID token that lists a person's groups. The default is `groups`. */
            groups_claim?: components["schemas"]["Label"] | null;
            /** @description The provider's issuer URL, exactly as its tokens have it. */
            issuer: components["schemas"]["Label"];
            /** @description For how many seconds a sign-in lasts. The default is 12 hours, and the most is 90 days. */
            lifetime?: number | null;
            mappings: components["schemas"]["SsoMapping"][];
            /** @description The scopes to ask for besides `openid`. The default is `email` and `profile`. */
            scopes?: components["schemas"]["Label"][] | null;
        };
        /** @description The person who signs in as a principal. */
        SsoSubject: {
            issuer: components["schemas"]["Label"];
            subject: components["schemas"]["Label"];
        };
        /** @enum {string} */
        Status: "pending" | "approved" | "denied" | "expired" | "cancelled" | "consumed";
        /** @enum {string} */
        Step: "hour" | "day";
        /** @description A call that an agent wants to make. */
        SubmitBody: {
            /** @description What to do. */
            action: components["schemas"]["Label"];
            arguments?: components["schemas"]["Json"] | null;
            /** @description Also consumes the request if it is approved. This requires an `Idempotency-Key`. */
            attempt?: components["schemas"]["Label"] | null;
            /** @description What the gating client observed about where the call runs. The digest covers it, but the node cannot check it. */
            context?: {
                [key: string]: components["schemas"]["Json"];
            } | null;
            correlation_id?: components["schemas"]["Label"] | null;
            mode?: components["schemas"]["Mode"] | null;
            namespace?: components["schemas"]["Label"] | null;
            /** @description Groups the requests of one run. */
            session?: components["schemas"]["Label"] | null;
            /** @description A line for the voters. The digest does not cover it. */
            summary?: string | null;
            /** @description For how many seconds the request may stay pending. */
            ttl?: number | null;
        };
        /** @description How the gate is being used. `events`, `voters` and `series` count the entries since `since`. The other fields are about the requests that were created since then. */
        Summary: {
            events: {
                [key: string]: number;
            };
            /**
             * Format: double
             * @description The share of the requests that expired.
             */
            expiry_rate: number;
            releases: number;
            releases_without_outcome: number;
            /**
             * Format: double
             * @description The number of logged replay attempts for each request.
             */
            replay_rate: number;
            requests: number;
            /** @description The oldest point is first. Steps in which nothing was logged are left out. */
            series: components["schemas"]["Point"][];
            since: components["schemas"]["Timestamp"] | null;
            step: components["schemas"]["Step"];
            /** @description Null if people decided none of the requests. */
            time_to_decide: components["schemas"]["TimeToDecide"] | null;
            until: components["schemas"]["Timestamp"];
            /** @description The most active voter is first. */
            voters: components["schemas"]["Voter"][];
            /** @description The newest of the releases without an outcome. */
            without_outcome: components["schemas"]["Id"][];
        };
        SuspendBody: {
            /** @description People see this, and the agent does not. */
            reason?: string | null;
        };
        SuspensionInfo: {
            at: components["schemas"]["Timestamp"];
            by: components["schemas"]["Label"];
            /** @description Null for every agent of the tenant. */
            principal: components["schemas"]["Label"] | null;
            reason: string | null;
        };
        SuspensionList: {
            next: components["schemas"]["Label"] | null;
            /** @description The tenant's own suspension comes first. */
            suspensions: components["schemas"]["SuspensionInfo"][];
        };
        /** @description The response to a suspension or a resumption. */
        SuspensionState: {
            /** @description Null for every agent of the tenant. */
            principal: components["schemas"]["Label"] | null;
            /** @description Whether a suspension still applies. A resumed principal stays suspended while its tenant is. */
            suspended: boolean;
        };
        TenantId: string;
        TenantIdentity: {
            /** @description The key that the tenant was created with, if that key has been rotated. */
            first_public_key?: components["schemas"]["PublicKey"] | null;
            public_key: components["schemas"]["PublicKey"];
            tenant: components["schemas"]["Name"];
            /** @description The same key, in the form that libraries for signed notes take. */
            verifier_key: string;
        };
        TenantInfo: {
            /** @description The proposal that a change to it waits for. */
            approval?: components["schemas"]["Approval"] | null;
            /** @description Why its usage cannot be read, such as an integrity failure. */
            error: string | null;
            /** @description Its API keys contain this id, and some lines of the node's log use it. */
            id: components["schemas"]["TenantId"];
            /** @description The shard that it is moving to. */
            moving_to: number | null;
            name: components["schemas"]["Name"];
            /** @description The credential of its principal `admin`, until that credential is first used. */
            owner?: components["schemas"]["IssuedCredential"] | null;
            quotas: components["schemas"]["Quotas"];
            retain: number | null;
            shard: number;
            /** @description Null if its shard cannot report it. */
            usage: components["schemas"]["Usage"] | null;
            /** @description Says so if the `policy` in a change was not set, or names voters who do not exist yet. */
            warning?: string | null;
        };
        TenantList: {
            next: components["schemas"]["Name"] | null;
            tenants: components["schemas"]["TenantInfo"][];
        };
        /** @description A change to a tenant. A field that is left out keeps its value. */
        TenantSpec: {
            /** @description A policy in TOML. It is set together with the `owner` credential, and so never in a tenant that is in use. */
            policy?: string;
            quotas?: components["schemas"]["QuotaSpec"];
            /** @description For how many seconds closed requests are kept. Null keeps them for ever. */
            retain?: number | null;
            shard?: number;
        };
        /** @description The body of a submit, with who would send it and the policy to judge it by. */
        TestBody: {
            action: components["schemas"]["Label"];
            /** @description The default is `requested_by`. */
            agent_id?: components["schemas"]["Label"] | null;
            arguments?: components["schemas"]["Json"] | null;
            attempt?: components["schemas"]["Label"] | null;
            context?: {
                [key: string]: components["schemas"]["Json"];
            } | null;
            correlation_id?: components["schemas"]["Label"] | null;
            mode?: components["schemas"]["Mode"] | null;
            namespace?: components["schemas"]["Label"] | null;
            /** @description A TOML document to use in place of the policy in force. */
            policy?: string | null;
            /** @description The default is the caller. */
            requested_by?: components["schemas"]["Label"] | null;
            session?: components["schemas"]["Label"] | null;
            summary?: string | null;
            ttl?: number | null;
        };
        /** @description What would become of a call. `effect` is the policy's own verdict, which `grant` and `refusal` override. */
        TestReply: {
            action_class: components["schemas"]["ActionClass"];
            amount: number | null;
            effect: components["schemas"]["Effect"];
            /** @description The grant or remembered denial that would decide the call. */
            grant?: components["schemas"]["GrantInfo"] | null;
            quorum: components["schemas"]["RuleQuorum"];
            /** @description Why the rule could not be evaluated, or else the rule's own `reason`. */
            reason: string | null;
            /** @description Why a submit by `requested_by` would be refused before the policy saw it. */
            refusal?: string | null;
            risk_tier: components["schemas"]["RiskTier"];
            rule: components["schemas"]["Label"];
        };
        /** @description The time from a submit to the vote that first decided it. Percentiles have two significant digits. */
        TimeToDecide: {
            count: number;
            max_ms: number;
            median_ms: number;
            p90_ms: number;
        };
        /** Format: date-time */
        Timestamp: string;
        Usage: {
            audit_entries: number;
            pending: number;
            requests: number;
            stored_bytes: number;
        };
        VoteInfo: {
            at: components["schemas"]["Timestamp"];
            by: components["schemas"]["Label"];
            /** @description False once the vote has lapsed, or its voter or credential is no longer valid. */
            counts: boolean;
            decision: components["schemas"]["Decision"];
            evidence: components["schemas"]["Evidence"];
            lapses_at: components["schemas"]["Timestamp"] | null;
            mode: components["schemas"]["Mode"] | null;
            reason: string | null;
            remember: components["schemas"]["Remember"];
        };
        Voter: {
            approvals: number;
            denials: number;
            name: components["schemas"]["Label"];
        };
        WebhookInfo: {
            /** @description A keyed hash of the whole URL, which its deliveries also show. */
            destination: components["schemas"]["Digest"];
            detail: components["schemas"]["Detail"] | null;
            /** @description When its receiver answered 410. It is sent nothing until it is set again. */
            disabled_at?: components["schemas"]["Timestamp"] | null;
            events: components["schemas"]["AuditEvent"][];
            format: components["schemas"]["Format"];
            header_names: string[];
            name: components["schemas"]["Name"];
            /** @description The URL's scheme, host and port. */
            origin: string;
            /** @description The signing secret. It is shown only when the webhook is created. */
            secret?: string | null;
        };
        WebhookList: {
            next: components["schemas"]["Name"] | null;
            webhooks: components["schemas"]["WebhookInfo"][];
        };
        WebhookSpec: {
            /** @description The default is `metadata`. */
            detail?: components["schemas"]["Detail"] | null;
            /** @description The default is every event that a webhook can subscribe to. For Slack, it is those that need a person. */
            events?: components["schemas"]["AuditEvent"][] | null;
            format?: components["schemas"]["Format"] | null;
            headers?: {
                [key: string]: string;
            } | null;
            url: string;
        };
        /** @description The result of sending a test message. */
        WebhookTest: {
            delivered: boolean;
            error: components["schemas"]["Label"] | null;
        };
    };
    responses: never;
    parameters: never;
    requestBodies: never;
    headers: never;
    pathItems: never;
}
export type ActionClass = components['schemas']['ActionClass'];
export type AffectedRequests = components['schemas']['AffectedRequests'];
export type Approval = components['schemas']['Approval'];
export type ApprovalList = components['schemas']['ApprovalList'];
export type AuditEvent = components['schemas']['AuditEvent'];
export type AuditList = components['schemas']['AuditList'];
export type BatchBody = components['schemas']['BatchBody'];
export type BatchEntry = components['schemas']['BatchEntry'];
export type BatchReply = components['schemas']['BatchReply'];
export type BatchResult = components['schemas']['BatchResult'];
export type BatchSummary = components['schemas']['BatchSummary'];
export type Bundle = components['schemas']['Bundle'];
export type BundledCall = components['schemas']['BundledCall'];
export type CancelBody = components['schemas']['CancelBody'];
export type ChangedVerdict = components['schemas']['ChangedVerdict'];
export type Choice = components['schemas']['Choice'];
export type ClusterInfo = components['schemas']['ClusterInfo'];
export type ConsumeBody = components['schemas']['ConsumeBody'];
export type Consumed = components['schemas']['Consumed'];
export type CredentialInfo = components['schemas']['CredentialInfo'];
export type CredentialSpec = components['schemas']['CredentialSpec'];
export type CredentialState = components['schemas']['CredentialState'];
export type DecideBody = components['schemas']['DecideBody'];
export type Decided = components['schemas']['Decided'];
export type Decision = components['schemas']['Decision'];
export type DeliveryInfo = components['schemas']['DeliveryInfo'];
export type DeliveryList = components['schemas']['DeliveryList'];
export type DeliveryState = components['schemas']['DeliveryState'];
export type Detail = components['schemas']['Detail'];
export type Digest = components['schemas']['Digest'];
export type Effect = components['schemas']['Effect'];
export type EmptyBody = components['schemas']['EmptyBody'];
export type Entry = components['schemas']['Entry'];
export type EraseBody = components['schemas']['EraseBody'];
export type Error = components['schemas']['Error'];
export type EscalationInfo = components['schemas']['EscalationInfo'];
export type EventKind = components['schemas']['EventKind'];
export type Evidence = components['schemas']['Evidence'];
export type Format = components['schemas']['Format'];
export type FrameData = components['schemas']['FrameData'];
export type GrantInfo = components['schemas']['GrantInfo'];
export type GrantList = components['schemas']['GrantList'];
export type GrantSpec = components['schemas']['GrantSpec'];
export type GrantStatus = components['schemas']['GrantStatus'];
export type Health = components['schemas']['Health'];
export type Id = components['schemas']['Id'];
export type Integrity = components['schemas']['Integrity'];
export type InviteInfo = components['schemas']['InviteInfo'];
export type InviteList = components['schemas']['InviteList'];
export type InviteSpec = components['schemas']['InviteSpec'];
export type IssuedCredential = components['schemas']['IssuedCredential'];
export type IssuedInvite = components['schemas']['IssuedInvite'];
export type Json = components['schemas']['Json'];
export type Jwk = components['schemas']['Jwk'];
export type KeySet = components['schemas']['KeySet'];
export type Label = components['schemas']['Label'];
export type LabelBody = components['schemas']['LabelBody'];
export type Me = components['schemas']['Me'];
export type Mode = components['schemas']['Mode'];
export type Name = components['schemas']['Name'];
export type NodeInfo = components['schemas']['NodeInfo'];
export type NodeSet = components['schemas']['NodeSet'];
export type NodeSpec = components['schemas']['NodeSpec'];
export type Order = components['schemas']['Order'];
export type OriginInfo = components['schemas']['OriginInfo'];
export type Outcome = components['schemas']['Outcome'];
export type OutcomeBody = components['schemas']['OutcomeBody'];
export type OutcomeState = components['schemas']['OutcomeState'];
export type Pattern = components['schemas']['Pattern'];
export type PeerInfo = components['schemas']['PeerInfo'];
export type PeerList = components['schemas']['PeerList'];
export type PeerSpec = components['schemas']['PeerSpec'];
export type PendingList = components['schemas']['PendingList'];
export type PendingRow = components['schemas']['PendingRow'];
export type Point = components['schemas']['Point'];
export type PolicyHistory = components['schemas']['PolicyHistory'];
export type PolicyPreview = components['schemas']['PolicyPreview'];
export type PolicyReplay = components['schemas']['PolicyReplay'];
export type PolicyRevision = components['schemas']['PolicyRevision'];
export type PolicyVersion = components['schemas']['PolicyVersion'];
export type PrincipalInfo = components['schemas']['PrincipalInfo'];
export type PrincipalList = components['schemas']['PrincipalList'];
export type PrincipalSpec = components['schemas']['PrincipalSpec'];
export type Proof = components['schemas']['Proof'];
export type Proposed = components['schemas']['Proposed'];
export type PublicKey = components['schemas']['PublicKey'];
export type PushInfo = components['schemas']['PushInfo'];
export type PushKeys = components['schemas']['PushKeys'];
export type PushSpec = components['schemas']['PushSpec'];
export type Quorum = components['schemas']['Quorum'];
export type QuotaSpec = components['schemas']['QuotaSpec'];
export type Quotas = components['schemas']['Quotas'];
export type RedeemBody = components['schemas']['RedeemBody'];
export type Redeemed = components['schemas']['Redeemed'];
export type Remember = components['schemas']['Remember'];
export type RequestLine = components['schemas']['RequestLine'];
export type Retried = components['schemas']['Retried'];
export type RevokeBody = components['schemas']['RevokeBody'];
export type RiskTier = components['schemas']['RiskTier'];
export type Role = components['schemas']['Role'];
export type RotateKeyBody = components['schemas']['RotateKeyBody'];
export type RotateSecretBody = components['schemas']['RotateSecretBody'];
export type RotatedKey = components['schemas']['RotatedKey'];
export type RotatedSecret = components['schemas']['RotatedSecret'];
export type RuleQuorum = components['schemas']['RuleQuorum'];
export type ShardInfo = components['schemas']['ShardInfo'];
export type Signing = components['schemas']['Signing'];
export type SsoEnrolBody = components['schemas']['SsoEnrolBody'];
export type SsoInfo = components['schemas']['SsoInfo'];
export type SsoLinkBody = components['schemas']['SsoLinkBody'];
export type SsoMapping = components['schemas']['SsoMapping'];
export type SsoProvider = components['schemas']['SsoProvider'];
export type SsoSpec = components['schemas']['SsoSpec'];
export type SsoSubject = components['schemas']['SsoSubject'];
export type Status = components['schemas']['Status'];
export type Step = components['schemas']['Step'];
export type SubmitBody = components['schemas']['SubmitBody'];
export type Summary = components['schemas']['Summary'];
export type SuspendBody = components['schemas']['SuspendBody'];
export type SuspensionInfo = components['schemas']['SuspensionInfo'];
export type SuspensionList = components['schemas']['SuspensionList'];
export type SuspensionState = components['schemas']['SuspensionState'];
export type TenantId = components['schemas']['TenantId'];
export type TenantIdentity = components['schemas']['TenantIdentity'];
export type TenantInfo = components['schemas']['TenantInfo'];
export type TenantList = components['schemas']['TenantList'];
export type TenantSpec = components['schemas']['TenantSpec'];
export type TestBody = components['schemas']['TestBody'];
export type TestReply = components['schemas']['TestReply'];
export type TimeToDecide = components['schemas']['TimeToDecide'];
export type Timestamp = components['schemas']['Timestamp'];
export type Usage = components['schemas']['Usage'];
export type VoteInfo = components['schemas']['VoteInfo'];
export type Voter = components['schemas']['Voter'];
export type WebhookInfo = components['schemas']['WebhookInfo'];
export type WebhookList = components['schemas']['WebhookList'];
export type WebhookSpec = components['schemas']['WebhookSpec'];
export type WebhookTest = components['schemas']['WebhookTest'];
export type $defs = Record<string, never>;
export type operations = Record<string, never>;
