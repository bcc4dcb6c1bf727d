<c>
    <a n="Proc"><i>0</i></a>
    <a n="MyType"><s>SubmitEvent</s></a>
    <a n="Cluster"><i>1</i></a>
    <a n="Subproc"><i>0</i></a>
    <a n="EventTime"><s>2026-12-26T07:47:42.908</s></a>
    <a n="SubmitHost"><s>&lt;192.0.2.1:9618&gt;</s></a>
    <a n="EventTypeNumber"><i>0</i></a>
</c>
<c>
    <a n="Host"><s>&lt;192.0.2.1:9618&gt;</s></a>
    <a n="Proc"><i>0</i></a>
    <a n="Type"><i>2</i></a>
    <a n="MyType"><s>FileTransferEvent</s></a>
    <a n="Cluster"><i>1</i></a>
    <a n="Subproc"><i>0</i></a>
    <a n="EventTime"><s>2026-12-26T07:47:43.150</s></a>
    <a n="EventTypeNumber"><i>40</i></a>
</c>
<c>
    <a n="Proc"><i>0</i></a>
    <a n="MyType"><s>ExecuteEvent</s></a>
    <a n="Cluster"><i>1</i></a>
    <a n="Subproc"><i>0</i></a>
    <a n="SlotName"><s>slot1_1@node.example.org</s></a>
    <a n="EventTime"><s>2026-12-26T07:47:43.184</s></a>
    <a n="ExecuteHost"><s>&lt;192.0.2.1:9618&gt;</s></a>
    <a n="ExecuteProps"><c>
        <a n="Cpus"><i>1</i></a>
        <a n="Disk"><i>21504</i></a>
        <a n="GPUs"><i>0</i></a>
        <a n="Memory"><i>128</i></a>
        <a n="AvailableGPUs"><l></l></a>
        <a n="CondorScratchDir"><s>/var/lib/condor/execute/dir_26677</s></a>
    </c></a>
    <a n="EventTypeNumber"><i>1</i></a>
</c>
<c>
    <a n="Proc"><i>0</i></a>
    <a n="Type"><i>3</i></a>
    <a n="MyType"><s>FileTransferEvent</s></a>
    <a n="Cluster"><i>1</i></a>
    <a n="Subproc"><i>0</i></a>
    <a n="EventTime"><s>2026-12-26T07:47:43.184</s></a>
    <a n="EventTypeNumber"><i>40</i></a>
</c>
<c>
    <a n="Proc"><i>0</i></a>
    <a n="Size"><i>2</i></a>
    <a n="MyType"><s>JobImageSizeEvent</s></a>
    <a n="Cluster"><i>1</i></a>
    <a n="Subproc"><i>0</i></a>
    <a n="EventTime"><s>2026-12-26T07:47:43.408</s></a>
    <a n="MemoryUsage"><i>5</i></a>
    <a n="EventTypeNumber"><i>6</i></a>
    <a n="ResidentSetSize"><i>4800</i></a>
</c>
<c>
    <a n="Proc"><i>0</i></a>
    <a n="Type"><i>5</i></a>
    <a n="MyType"><s>FileTransferEvent</s></a>
    <a n="Cluster"><i>1</i></a>
    <a n="Subproc"><i>0</i></a>
    <a n="EventTime"><s>2026-12-26T07:47:43.442</s></a>
    <a n="EventTypeNumber"><i>40</i></a>
</c>
<c>
    <a n="Proc"><i>0</i></a>
    <a n="Type"><i>6</i></a>
    <a n="MyType"><s>FileTransferEvent</s></a>
    <a n="Cluster"><i>1</i></a>
    <a n="Subproc"><i>0</i></a>
    <a n="EventTime"><s>2026-12-26T07:47:43.460</s></a>
    <a n="EventTypeNumber"><i>40</i></a>
</c>
<c>
    <a n="ToE"><c>
        <a n="How"><s>OF_ITS_OWN_ACCORD</s></a>
        <a n="Who"><s>itself</s></a>
        <a n="When"><i>1798271263</i></a>
        <a n="HowCode"><i>0</i></a>
        <a n="ExitCode"><i>3</i></a>
        <a n="ExitBySignal"><b v="f"/></a>
    </c></a>
    <a n="Cpus"><i>1</i></a>
    <a n="Disk"><i>21504</i></a>
    <a n="GPUs"><i>0</i></a>
    <a n="Proc"><i>0</i></a>
    <a n="Memory"><i>128</i></a>
    <a n="MyType"><s>JobTerminatedEvent</s></a>
    <a n="Cluster"><i>1</i></a>
    <a n="Subproc"><i>0</i></a>
    <a n="DiskUsage"><i>326</i></a>
    <a n="EventTime"><s>2026-12-26T07:47:43.504</s></a>
    <a n="SentBytes"><r>1.287000000000000E+03</r></a>
    <a n="MemoryUsage"><i>5</i></a>
    <a n="RequestCpus"><i>1</i></a>
    <a n="RequestDisk"><i>20480</i></a>
    <a n="RequestGpus"><i>0</i></a>
    <a n="ReturnValue"><i>3</i></a>
    <a n="ReceivedBytes"><r>3.132530000000000E+05</r></a>
    <a n="RequestMemory"><i>128</i></a>
    <a n="RunLocalUsage"><s>Usr 0 00:00:00, Sys 0 00:00:00</s></a>
    <a n="RunRemoteUsage"><s>Usr 0 00:00:00, Sys 0 00:00:00</s></a>
    <a n="TotalSentBytes"><r>1.287000000000000E+03</r></a>
    <a n="EventTypeNumber"><i>5</i></a>
    <a n="TotalLocalUsage"><s>Usr 0 00:00:00, Sys 0 00:00:00</s></a>
    <a n="TimeExecuteUsage"><i>0</i></a>
    <a n="TotalRemoteUsage"><s>Usr 0 00:00:00, Sys 0 00:00:00</s></a>
    <a n="TimeSlotBusyUsage"><i>0</i></a>
    <a n="TerminatedNormally"><b v="t"/></a>
    <a n="TotalReceivedBytes"><r>3.132530000000000E+05</r></a>
</c>
