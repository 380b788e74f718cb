"""One made-up packing list, in the many ways that suppliers lay it out."""

A, B, C, D = "1650124031592", "1650124031607", "0324217004816", "1324521052681"
CLEAN = [("node01", A), ("node01", B), ("node02", C), ("node02", D)]
PLAIN = f"Node,GPU serial\nnode01,{A}\nnode01,{B}\nnode02,{C}\nnode02,{D}\n"

LAYOUTS = {
    "plain": PLAIN,
    "title rows": "ACME Ltd,\nGPU serial number list,\nOrder:,4500012345678\n,\n" + PLAIN,
    "letterhead": "Tel,8613800138000\nACME Ltd,\nDate,2025-01-31\n" + PLAIN,
    "title with a number under it": "Serial numbers\n4500012345678\n" + PLAIN,
    "other order and wording": f"S/N,Qty,HostName\n{A},1,node01\n{B},1,node01\n"
    f"{C},1,node02\n{D},1,node02\n",
    "German": PLAIN.replace("Node,GPU serial", "Rechner,Seriennummer"),
    "Chinese, with row numbers": f"S/N,主机名,显卡序列号\n1,node01,{A}\n2,node01,{B}\n"
    f"3,node02,{C}\n4,node02,{D}\n",
    "unknown wording": PLAIN.replace("GPU serial", "Barcode"),
    "headed only GPU": PLAIN.replace("GPU serial", "GPUs"),
    "node written once": f"Node,GPU serial\nnode01,{A}\n,{B}\nnode02,{C}\n\n,{D}\n",
    "ditto marks": f"Node,GPU serial\nnode01,{A}\n〃,{B}\nnode02,{C}\nditto,{D}\n",
    "node on its own row": f"Node,GPU serial\nnode01,\n,{A}\n,{B}\nnode02,\n,{C}\n,{D}\n",
    "a table for each node": f"Host: node01\nSlot,Serial\n1,{A}\n2,{B}\n\n"
    f"Host:,node02\nSlot,Serial\n1,{C}\n2,{D}\n",
    "several in a cell": f'Node,Serials\nnode01,"{A}, {B}"\nnode02,"{C}\n{D}"\n',
    "several, unquoted": f"Node,Serials\nnode01,{A},{B}\nnode02,{C} / {D}\n",
    "several, with other marks": f"Node,Serials\nnode01,{A};{B}\nnode02,{C};{D}\n",
    "labelled in the cell": f"Node,Serials\nnode01,GPU0: {A} GPU1: {B} (H100-SXM5-80GB)\n"
    f"node02,SN{C} S/N:{D}\n",
    "a column for each card": f"Node,GPU 0 S/N,GPU 1 S/N\nnode01,{A},{B}\nnode02,{C},{D}\n",
    "heading merged across": f"Node,GPU serials,\nnode01,{A},{B}\nnode02,{C},{D}\n",
    "two heading rows": f"Node,GPU serials,,\n,GPU0,GPU1,GPU2\nnode01,{A},{B},\nnode02,{C},{D},\n",
    "two heading rows of numbers": f"Node,GPU serials,\n,0,1\nnode01,{A},{B}\nnode02,{C},{D}\n",
    "grouped headings": f"Server,,GPU,\nName,Serial,Model,Serial\nnode01,9990000000011,H100,{A}\n"
    f",,H100,{B}\nnode02,9990000000022,H100,{C}\n,,H100,{D}\n",
    "chassis serials beside": f"Host,GPU server S/N,GPU S/N,GPU baseboard S/N\n"
    f"node01,9990000000011,{A},1660000000111\n,,{B},\n"
    f"node02,9990000000022,{C},1660000000222\n,,{D},\n",
    "server model beside": f"Server model,System,Host name,Host IP,Serial\n"
    f"R760,Rack A,node01,10.0.0.1,{A}\n,,,,{B}\nR760,Rack A,node02,10.0.0.2,{C}\n,,,,{D}\n",
    "every part listed": f"Node,Description,Serial\nnode01,GPU server SYS-421GE,S452817X3C01\n"
    f",NVIDIA H100 SXM5,{A}\n,NVIDIA H100 SXM5,{B}\n,NVMe SSD 3.84TB,2231450000123\n"
    f"node02,NVIDIA ConnectX-7,MT2310X01234\n,RTX PRO 6000 Server Edition,{C}\n,H100,{D}\n",
    "facts about the node beside": f"Node,Node IP,Node rack,Service tag,S/N\n"
    f"node01,10.0.0.1,A,9990000000011,{A} {B}\nnode02,10.0.0.2,A,9990000000022,{C} {D}\n",
    "the server described beside": f"Node,Product,GPU S/N\nnode01,R760 with 2 SSD,{A} {B}\n"
    f"node02,R760 with 2 SSD,{C} {D}\n",
    "a title over a merged heading": f",,Host list\nNode,GPU serials,\nnode01,{A},{B}\n"
    f"node02,{C},{D}\n",
    "a remark beside a node": f"Node,GPU serial,Remark\nnode01,,serials checked\n,{A}\n,{B}\n"
    f"node02,{C}\n,{D}\n",
    "a date among several columns": f"Node,GPU 0 S/N,GPU 1 S/N,GPU 2 S/N\nnode01,{A},{B},\n"
    f"node02,{C} 2025-01-31,{D},\n",
    "a total beside a label": f"No.,Node,S/N\n1,node01,{A} {B}\n2,node02,{C} {D}\n"
    "Total,,4948986120696\n",
    "a footer under the serials": f"{PLAIN},Signed\nnode02,-\n",
    "totals": f"Node,GPU serial\nnode01,{A}\n,{B}\nSubtotal,2 pcs\nnode02,{C}\n,{D}\n"
    "Total,4948986120696\nReceived by: ____\n",
    "page break": f"Node,GPU serial\nnode01,{A}\nPage 1 of 2\nNode,GPU serial\n,{B}\n"
    f"node02,{C}\n,{D}\n",
    "a remark in the middle": PLAIN.replace(f"node01,{B}", f"Check each serial,\nnode01,{B}"),
    "a date beside a serial": f"Node,GPU serial\nnode01,\n,{A} 2025-01-31\n,{B}\nnode02,{C} {D}\n",
    "a long description first": f"Model,Node,S/N\nNVIDIA H100 SXM5,node01,{A} {B}\n"
    f"NVIDIA H100 SXM5,node02,{C} {D}\n",
    "a merged heading and a total": f"Node,GPU serials,\nnode01,{A},{B}\nnode02,{C},{D}\n"
    "Total,4,pcs\n",
    "a merged heading on each page": f"Node,GPU serials,\nnode01,{A},{B}\n"
    f"Node,GPU serials,\nnode02,{C},{D}\n",
    "an empty slot": f"Node,Place,Bay,S/N\nnode01,GPU 0,Slot 1,{A} {B}\n,GPU 2,Slot 3,\n"
    f"node02,GPU 0,Slot 1,{C} {D}\n",
    "a remark beside a serial": PLAIN.replace(f"node01,{B}", f",{B} (new),serial checked"),
    "a sentence about serials": f"Node,GPU serial\nnode01,{A}\n"
    ",,Note,Please check each serial against the label on the side of its own box\n"
    f",{B}\nnode02,{C} {D}\n",
    "semicolons, and more lines of commas": f"Node;Serials\nnode01;{A},{B}\nnode02;{C},{D}\n"
    "Checked, and packed\nSigned, and sealed\nStamped, and sent\n;\n",
    "remarks where a node would stand": f"Node,GPU serial\nnode01,{A}\nSubtotal,\n,{B}\n"
    f"node02,{C}\nPage 2,\nSee next page,\n,{D}\n",
    "a node spelt two ways": PLAIN.replace(f"node01,{B}", f"Node 1,{B}"),
    "a chassis serial in each row": f"Node,Chassis S/N,GPU S/N\nnode01,S100001,{A}\n,S100001,{B}\n"
    f"node02,,{C}\n,S100002,{D}\n",
    "a label that is no node": f"Note,Node,GPU serial\n,node01,{A}\nPallet: 7,,\n,,{B}\n"
    f",node02,{C} {D}\n",
    "columns headed by card alone": f"Node,GPU0,GPU1,GPU2\nnode01,{A},{B},\nnode02,{C},{D},\n",
    "a remark under no heading": f"GPU S/N,Node,\n{A},node01,rack 1\n{B},node01,\n"
    f"{C},node02,\n{D},node02,\n",
    "a card described as the server's": f"Node,Item,S/N\nnode01,GPU server,{A}\n,GPU server,{B}\n"
    f"node02,GPU server,{C}\n,GPU server,{D}\n",
    "one card, then another heading": f"Node,GPU serial\nnode01,{A}\nHost,S/N\nnode01,{B}\n"
    f"node02,{C} {D}\n",
    "cards numbered anew": f"Node,GPU0,GPU1,GPU2\nnode01,{A},{B},\nGPU0,GPU1,GPU2,Node\n"
    f"{C},{D},,node02\n",
    "a space before a quote": f'Serials, Node\n "{A}, {B}", node01\n "{C}, {D}", node02\n',
    "another part with a card's words": f"Node,Item,S/N\nnode01,H100,{A} {B}\n"
    f",Kit with riser,2231450000123\nnode02,H100,{C} {D}\n",
    "leading zero dropped": PLAIN.replace(C, C[1:]),
    "floats": PLAIN.replace(A, A + ".0").replace(C, C[1:] + ".00"),
    "whole exponent form": PLAIN.replace(A, "1.650124031592E+12"),
    "thousands marks": PLAIN.replace(A, '"1,650,124,031,592"').replace(B, "1 650 124 031 607"),
    "kept as text": PLAIN.replace(C, f'="{C}"').replace(A, f"'{A}"),
    "semicolons": f"List, as packed, today\nNode;Serials\nnode01;{A},{B}\nnode02;{C},{D}\n",
    "decimal commas": PLAIN.replace(",", ";").replace(A, A + ",00"),
    "declared delimiter": "sep=;\n" + PLAIN.replace(",", ";"),
    "tabs": PLAIN.replace(",", "\t"),
    "stray spaces": PLAIN.replace(",", " ,\u00a0").replace(A, A[:5] + "\u200b" + A[5:]),
}
